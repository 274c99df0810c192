"""Training samples from a store: images with their boxes, masks and partitions."""
