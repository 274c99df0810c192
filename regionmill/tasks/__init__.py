"""One image, arrays in and out: superpixels, features, merging, cuts, ranking."""
