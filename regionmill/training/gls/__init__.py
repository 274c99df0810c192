"""Training of `gls`: vocabularies, the order of triplets, and the prior over regions."""
