"""Seeds for the global search, and how each relates to every other."""

from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import pool
from regionmill.tasks.learned.boundaries import GraphOutputs
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.features import Scene, placement
from regionmill.tasks.merging import merge

_NO_STEP = 99  # the cost between seeds that do not touch


class Seeds(NamedTuple):
    """A level of a hierarchy, finer where objects are likely. Each of its s regions is a seed."""

    groups: np.ndarray  # (n,): each node's seed
    placement: np.ndarray  # (s, features)
    pairs: np.ndarray  # (s, s, features)


def choose_seeds(scene: Scene, predicted: GraphOutputs, budget: Budget) -> Seeds:
    """Merge the superpixels into `budget.seeds` regions, and describe those."""
    graph = scene.graph
    # Boundaries count most where they bound an object, so the background merges into few seeds.
    boundaries = predicted.boundaries @ np.array([0.15, 0.85], np.float32) + 0.01
    figure = predicted.figure[graph.edges].max(axis=1)
    hierarchy = merge(graph, boundaries=boundaries * (0.3 + figure), size_power=0.4)
    groups, _ = hierarchy.level(budget.seeds)
    places = placement(graph, scene.centres, groups)
    return Seeds(groups.astype(np.int64), places, _pair_features(scene, predicted, groups, places))


def _pair_features(
    scene: Scene, predicted: GraphOutputs, groups: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """Describe every pair of s seeds, (s, s, features): paths, contact, offset and likeness."""
    graph = scene.graph
    coarse, coarse_edges = graph.coarsened(groups)
    count = len(coarse)
    first, second = coarse.edges.T
    crossing = pool(coarse_edges, predicted.boundaries * graph.lengths[:, None], len(coarse.edges))
    crossing /= coarse.lengths[:, None]

    # For each kind of boundary, the cost of a step from one seed to another.
    steps = np.full((2, count, count), _NO_STEP, np.float32)
    steps[:, first, second] = steps[:, second, first] = -np.log(1.001 - crossing.T) + 0.001
    steps[:, np.arange(count), np.arange(count)] = 0
    shortest = _paths(steps.copy(), by_worst_step=False)
    easiest = _paths(steps, by_worst_step=True)

    contact = np.zeros((count, count), np.float32)
    contact[first, second] = contact[second, first] = coarse.lengths
    _, x, y, *_ = places.T
    dx, dy = x[None] - x[:, None], y[None] - y[:, None]
    weights = graph.areas / coarse.areas[groups]
    descriptors = [pool(groups, vectors, count, weights) for vectors in scene.descriptors]
    pairs = [
        *np.log(shortest + 0.05),
        *np.log(easiest + 0.05),
        2 * np.sqrt(contact / (contact.sum(axis=1, keepdims=True) + 1)),
        np.abs(dx),
        dy,
        np.log(np.hypot(dx, dy) + 0.05),
        *(2 * _all_distances(vectors) for vectors in descriptors),
    ]
    return np.stack(pairs, axis=2)


def mask_inputs(scene: Scene, predicted: GraphOutputs, seeds: Seeds) -> dict[str, np.ndarray]:
    """Return the mask network's inputs."""
    detections = scene.detections
    log_scores = np.log(detections.scores.T + 0.01) + 2
    log_sizes = np.log(detections.sizes / scene.unit) + 2
    return {
        "states": predicted.states,
        "centres": scene.centres,
        "shares": scene.shares,
        "groups": seeds.groups,
        "placement": seeds.placement,
        "pairs": seeds.pairs,
        "detection_logits": detections.logits,
        "detection_features": np.hstack([log_scores, log_sizes]),
    }


def _all_distances(vectors: np.ndarray) -> np.ndarray:
    """Return the (s, s) Euclidean distances between (s, d) vectors."""
    products = vectors @ vectors.T
    return np.sqrt(np.maximum(products.diagonal() + products.diagonal()[:, None] - 2 * products, 0))


@kernel(fastmath=True)
def _paths(costs: np.ndarray, by_worst_step: bool) -> np.ndarray:
    """Floyd-Warshall, in place, on each (s, s) matrix. A path costs its sum or its worst step."""
    count = costs.shape[1]
    onward = np.empty(count, np.float32)
    for table in range(len(costs)):
        for middle in range(count):
            for end in range(count):
                onward[end] = costs[table, middle, end]
            for start in range(count):
                lead = costs[table, start, middle]
                for end in range(count):
                    cost = max(lead, onward[end]) if by_worst_step else lead + onward[end]
                    known = costs[table, start, end]
                    costs[table, start, end] = cost if cost < known else known
    return costs
