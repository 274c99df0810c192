"""Small random label maps and graphs."""

import numpy as np

from regionmill.tasks.adjacency import adjacency


def random_labels(rng, count, size=(14, 19)):
    """The cells around `count` random pixels."""
    pixels = np.indices(size).reshape(2, -1).T
    centres = rng.choice(pixels, count, replace=False)
    distances = ((pixels[:, None] - centres) ** 2).sum(axis=2)
    return distances.argmin(axis=1).reshape(size).astype(np.int32)


def random_graph(rng, count):
    return adjacency(random_labels(rng, count))[0]
