"""Training of `fast` and `deep`. Only this package needs PyTorch."""
