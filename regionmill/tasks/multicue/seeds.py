"""Colour seeds: pairs of a Gaussian mixture's components, as figure and ground."""

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.multicue.layer import Layer

COMPONENTS = 5
ROUNDS = 8
MIN_VARIANCE = 16.0  # added to each channel's, in squared levels of 0 to 255
CLIP = 8.0  # of a pixel's mean log-likelihood ratio


def colour_seeds(layer: Layer) -> np.ndarray:
    """Return (pairs, n): how much likelier a superpixel is as figure than ground, from -1 to 1."""
    likelihoods = mixture(_colour_moments(layer.image, layer.labels, len(layer.graph)))
    figure, ground = np.nonzero(~np.eye(len(likelihoods), dtype=bool))  # every ordered pair
    return np.clip((likelihoods[figure] - likelihoods[ground]) / CLIP, -1, 1)


def mixture(moments: np.ndarray) -> np.ndarray:
    """Fit a mixture to the pixels by EM, in which a superpixel's pixels share their component.

    `moments` (n, 4, 4) holds each superpixel's sum of the outer products of (1, r, g, b). Returns
    each superpixel's mean log-likelihood under each component, (components, n).
    """
    areas = moments[:, 0, 0]
    means = (moments / areas[:, None, None]).reshape(-1, 16)
    shares = _first_split(means[:, 1:4], areas)
    for _ in range(ROUNDS):
        totals = (shares * areas) @ means
        weights = totals[:, 0]
        gaussians = (totals / weights[:, None]).reshape(-1, 4, 4)
        gaussians += np.diag([0, *[MIN_VARIANCE] * 3])
        # In homogeneous form, the inverse gives one more than the squared Mahalanobis distance.
        distances = np.linalg.inv(gaussians).reshape(-1, 16) @ means.T
        likelihoods = -(distances + np.linalg.slogdet(gaussians)[1][:, None]) / 2
        shares = np.exp(likelihoods - likelihoods.max(axis=0)) * weights[:, None] + 1e-9
        shares /= shares.sum(axis=0)
    return likelihoods


def _first_split(colours: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return the first shares, (components, n), by halving the widest cluster again and again."""
    clusters = [np.ones(len(colours), bool)]
    while len(clusters) < COMPONENTS:
        centred, scatters = [], []
        for cluster in clusters:
            offsets = colours - np.average(colours[cluster], axis=0, weights=areas[cluster])
            centred.append(offsets)
            scatters.append((offsets.T * areas * cluster) @ offsets)
        spreads, axes = np.linalg.eigh(scatters)
        widest = spreads[:, -1].argmax()
        if spreads[widest, -1] < 1:
            break
        cluster = clusters.pop(widest)
        upper = centred[widest] @ axes[widest, :, -1] > 0
        clusters += [cluster & upper, cluster & ~upper]
    return np.array(clusters, float)


@kernel
def _colour_moments(image: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    totals = np.zeros((count, 4, 4), np.int64)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = np.uint32(labels[y, x])
            pixel = 1, np.int64(image[y, x, 0]), np.int64(image[y, x, 1]), np.int64(image[y, x, 2])
            for row in range(4):
                for column in range(4):
                    totals[label, row, column] += pixel[row] * pixel[column]
    return totals
