"""How likely a region is to be an object, from its shape and contrast. It decides order alone."""

import numpy as np

from regionmill.regions.bits import pack, sums
from regionmill.tasks.adjacency import Adjacency
from regionmill.tasks.gls.energy import Energy

TRUST = 0.2  # the prediction is rough, so it is flattened and variety counts for more


def traits(graph: Adjacency, energy: Energy, members: np.ndarray) -> np.ndarray:
    """A row of numbers of about unit size for each region in bool (m, nodes)."""
    total = graph.areas.sum()
    like_border = energy.like_border * graph.areas
    inside = sums(pack(members), np.column_stack([graph.areas, like_border, graph.border]))
    area, border = inside[:, 0], inside[:, 2:]
    cut = members.take(graph.edges[:, 0], axis=1) != members.take(graph.edges[:, 1], axis=1)
    along = np.column_stack([graph.lengths, graph.lengths * energy.weights])
    outline, like_outside = sums(pack(cut), along).T if len(along) else np.zeros((2, len(cut)))
    perimeter = outline + border.sum(axis=1)
    return np.column_stack(
        [
            np.log(area / total) / 4,
            np.log(perimeter / np.sqrt(area)) - 2,
            outline / perimeter,
            (border > 0).mean(axis=1),
            like_outside / (outline + 1),
            inside[:, 1] / area,
        ]
    )


def products(traits: np.ndarray) -> np.ndarray:
    """The terms of a quadratic in each row."""
    padded = np.column_stack([traits, np.ones(len(traits))])
    first, second = np.triu_indices(padded.shape[1])
    return padded[:, first] * padded[:, second]


def expected(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The logistic model of the square of a region's best IoU."""
    return 1 / (1 + np.exp(-(terms * weights).sum(axis=1).clip(-30, 30)))


def prior(traits: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A score from 0 to 1 for each row."""
    return expected(products(traits), weights) ** TRUST
