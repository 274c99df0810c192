"""Symmetry (equation 5): parts found as chains of medial discs, after Lee et al. (2013)."""

from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import neighbour_lists
from regionmill.tasks.multicue.discs import Discs
from regionmill.tasks.multicue.layer import Layer
from regionmill.tasks.multicue.network import predict
from regionmill.tasks.recipe import Model

TAU = 0.75  # the share of a superpixel that a part must cover
LINK_COST = 0.5  # a link adds its affinity less this to a chain's worth
BEND_COST = 0.5  # times one less the cosine of a turn
# Four turns of under 45 degrees cannot bring a chain back to a disc that it has passed.
MAX_LINKS = 5
MIN_COSINE = 0.5**0.5


class Parts(NamedTuple):
    """cover: (n, parts), the share of each superpixel in each part. scores: mean affinities."""

    cover: np.ndarray
    scores: np.ndarray


def symmetric_parts(scales: list[Discs], model: Model) -> Parts:
    covers, scores = [], []
    for scale in scales:
        affinities = predict(model, "affinity", scale.features)
        owners, means = chains(scale.centres, scale.links, affinities)
        covers.append(scale.cover @ (owners[:, None] == np.arange(len(means))).astype(np.float32))
        scores.append(means)
    return Parts(np.hstack(covers), np.concatenate(scores))


def symmetry(layer: Layer, parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """The score of the best part that covers both ends of each edge, and that covers each node."""
    held = (parts.cover > TAU) * parts.scores
    first, second = layer.graph.edges.T
    return np.minimum(held[first], held[second]).max(axis=1, initial=0), held.max(axis=1, initial=0)


def chains(
    centres: np.ndarray, links: np.ndarray, affinities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take the best chain of discs, and again among the discs left, while one is worth having.

    Returns each disc's chain (or -1), and each chain's mean affinity.
    """
    return _chains(centres, affinities, *neighbour_lists(links, len(centres)))


@kernel
def _chains(
    centres: np.ndarray,
    affinities: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    via: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    # A step is a link with a direction: slot s leads from disc `sources[s]` to `neighbours[s]`.
    count = len(neighbours)
    sources, headings = np.empty(count, np.uint32), np.empty((count, 2))
    for disc in range(len(centres)):
        for step in range(starts[disc], starts[disc + 1]):
            dx = centres[neighbours[step], 0] - centres[disc, 0]
            dy = centres[neighbours[step], 1] - centres[disc, 1]
            length = np.sqrt(dx * dx + dy * dy) + 1e-9
            sources[step], headings[step, 0], headings[step, 1] = disc, dx / length, dy / length
    owners, means = np.full(len(centres), -1, np.int32), np.empty(len(centres), np.float32)
    # worth[k, s] is that of the best chain of k + 1 links that ends with step s.
    worth, before = np.empty((MAX_LINKS, count)), np.empty((MAX_LINKS, count), np.uint32)
    found = 0
    while True:
        worth[:] = 0  # a chain worth nothing is the start of no best chain
        for step in range(count):
            if owners[sources[step]] < 0 and owners[neighbours[step]] < 0:
                worth[0, step] = affinities[via[step]] - LINK_COST
        best, last, end = 0.0, 0, 0
        for k in range(MAX_LINKS):
            for step in range(count):
                if worth[k, step] <= 0:
                    continue
                if worth[k, step] > best:
                    best, last, end = worth[k, step], k, step
                if k + 1 == MAX_LINKS:
                    continue
                for onward in range(starts[neighbours[step]], starts[neighbours[step] + 1]):
                    cosine = headings[step, 0] * headings[onward, 0]
                    cosine += headings[step, 1] * headings[onward, 1]
                    if cosine > MIN_COSINE and owners[neighbours[onward]] < 0:
                        total = worth[k, step] + worth[0, onward] - BEND_COST * (1 - cosine)
                        if total > worth[k + 1, onward]:
                            worth[k + 1, onward], before[k + 1, onward] = total, step
        if best <= 0:
            return owners, means[:found]
        means[found] = 0
        for k in range(last, -1, -1):
            owners[sources[end]] = owners[neighbours[end]] = found
            means[found] += affinities[via[end]] / (last + 1)
            end = before[k, end]
        found += 1
