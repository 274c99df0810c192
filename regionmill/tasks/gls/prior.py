"""How likely a region is to be an object, from its shape and contrast. It decides order alone."""

import numpy as np

from regionmill.regions.bits import sums
from regionmill.tasks.adjacency import Adjacency
from regionmill.tasks.gls.energy import Energy
from regionmill.tasks.logistic import predict
from regionmill.tasks.outlines import outline_sums

TRUST = 0.2  # the prediction is rough, so it is flattened and variety counts for more


def region_features(graph: Adjacency, energy: Energy, bits: np.ndarray) -> np.ndarray:
    """Return (regions, 6): size, raggedness, contact with the border (two), and contrast (two)."""
    total = graph.areas.sum()
    like_border = energy.like_border * graph.areas
    inside = sums(bits, np.column_stack([graph.areas, like_border, graph.border]))
    area, area_like_border, border = inside[:, 0], inside[:, 1], inside[:, 2:]
    along = np.column_stack([graph.lengths, graph.lengths * energy.weights])
    outline, like_outside = outline_sums(graph, bits, along).T
    perimeter = outline + border.sum(axis=1)
    return np.column_stack(
        [
            np.log(area / total) / 4,
            np.log(perimeter / np.sqrt(area)) - 2,
            outline / perimeter,
            (border > 0).mean(axis=1),
            like_outside / (outline + 1),
            area_like_border / area,
        ]
    )


def quadratic_terms(features: np.ndarray) -> np.ndarray:
    """Return each row's values and all their products, two at a time."""
    padded = np.column_stack([features, np.ones(len(features))])
    first, second = np.triu_indices(padded.shape[1])
    return padded[:, first[:-1]] * padded[:, second[:-1]]


def prior(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Score each region from 0 to 1, by a logistic model of the square of its best IoU."""
    return predict(quadratic_terms(features), weights) ** TRUST
