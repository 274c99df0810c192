"""Symmetry (equation 5): parts found as chains of medial discs, after Lee et al. (2013)."""

from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import Adjacency, neighbour_lists
from regionmill.tasks.multicue.appearance import log_ratios
from regionmill.tasks.multicue.discs import Discs
from regionmill.tasks.multicue.network import predict
from regionmill.tasks.recipe import Model

TAU = 0.75  # the share of a superpixel that a part must cover
LINK_COST = 0.5  # a link adds its affinity less this to a chain's worth
BEND_COST = 0.5  # times one less the cosine of a turn
# Four turns of under 45 degrees cannot bring a chain back to a disc that it has passed.
MAX_LINKS = 5
MIN_COSINE = 0.5**0.5


class Parts(NamedTuple):
    """The parts of one scale, each scored by its links' mean affinity, over n superpixels.

    axes: (k, 5), the x and y of both ends of each link in a part, and the part's score.
    owners: (n,), the part that covers over `TAU` of each superpixel, or -1.
    owner_scores: (n,), that part's score.
    cover: (n,), the scores of all parts on each superpixel, weighted by the share that each covers.
    """

    axes: np.ndarray
    owners: np.ndarray
    owner_scores: np.ndarray
    cover: np.ndarray


def symmetric_parts(scales: list[Discs], model: Model) -> list[Parts]:
    return [parts_of(scale, predict(model, "affinity", scale.features)) for scale in scales]


def parts_of(discs: Discs, affinities: np.ndarray) -> Parts:
    """Chain the discs of one scale, and lay the chains over the superpixels."""
    disc_parts, scores = chains(discs.centres, discs.links, affinities)
    scores = np.append(scores, np.float32(0))  # for the discs in no part, numbered -1

    first, second = disc_parts[discs.links].T
    in_part = (first == second) & (first >= 0)
    ends = discs.centres[discs.links[in_part]].reshape(-1, 4)
    axes = np.column_stack([ends, scores[first[in_part]]])

    shares = discs.cover @ (disc_parts[:, None] == np.arange(len(scores))).astype(np.float32)
    owners = np.where(shares.max(axis=1) > TAU, shares.argmax(axis=1), -1)
    return Parts(axes, owners, scores[owners], discs.cover @ scores[disc_parts])


def edge_features(graph: Adjacency, scales: list[Parts]) -> np.ndarray:
    """Return (e, 1 + 2 * scales): how the parts lie across each edge.

    First comes equation 5, the score of the best part that covers both ends. Then, for each scale,
    the cover that the ends have in common, and the step between them, which marks a part's side.
    """
    first, second = graph.edges.T
    in_one_part = [
        (parts.owners[first] == parts.owners[second]) * parts.owner_scores[first]
        for parts in scales
    ]
    cover = np.column_stack([parts.cover for parts in scales])
    common, step = np.minimum(cover[first], cover[second]), np.abs(cover[first] - cover[second])
    return np.column_stack([np.max(in_one_part, axis=0), common, step])


def node_features(graph: Adjacency, scales: list[Parts], colours: np.ndarray) -> np.ndarray:
    """Return (n, scales + 1): each superpixel's cover at each scale, and its likeness to the parts.

    Likeness in colour extends the evidence to the joints between parts, and to parts not found.
    """
    cover = np.column_stack([parts.cover for parts in scales])
    likeness = log_ratios(colours, cover.sum(axis=1) ** 2 * graph.areas, graph.areas)
    return np.column_stack([cover, likeness])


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
            sources[step] = disc
            headings[step, 0], headings[step, 1] = dx / length, dy / length
    owners, means = np.full(len(centres), -1, np.int32), np.empty(len(centres), np.float32)
    # Of the best chain of k + 1 links that ends with step s: its worth, and the step before s.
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
        # Follow the best chain back from its end, and take its discs.
        means[found] = 0
        for k in range(last, -1, -1):
            owners[sources[end]] = owners[neighbours[end]] = found
            means[found] += affinities[via[end]] / (last + 1)
            end = before[k, end]
        found += 1
