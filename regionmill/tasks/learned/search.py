"""Candidate regions, from merging hierarchies and from seeded cuts."""

import numpy as np

from regionmill.regions.bits import sums
from regionmill.tasks.adjacency import Adjacency
from regionmill.tasks.cuts import components, min_cuts
from regionmill.tasks.learned.beliefs import Beliefs
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.learned.seeds import Seeds, mask_inputs
from regionmill.tasks.merging import merge
from regionmill.tasks.recipe import Model

# For each hierarchy: the share of object boundaries against any region's, how much size delays a
# merge, and the number of regions from which on it is kept.
HIERARCHIES = ((1.0, 0.6, 340), (0.0, 0.6, 200))
PAIR_LEVELS = (6, 12, 24, 48)  # where touching regions are also joined two by two
# For each cut of every seed: its guess, a bias on that guess's logits, and the weight of closure.
CUTS = (
    (0, 0.0, 0.05), (1, 0.0, 0.0), (2, 0.0, 0.0), (3, 0.0, 0.03),
    (0, 2.0, 0.0), (2, 2.0, 0.0), (3, 2.0, 0.0), (1, -1.5, 0.0),
)  # fmt: skip
SPECK = 0.1  # a piece under this share of a figure is dropped, or it would stretch the box


def local_search(scene: Scene, beliefs: Beliefs) -> np.ndarray:
    """The upper regions of several average-linkage hierarchies, and pairs of them, as bits."""
    found = []
    for of_objects, size_power, finest in HIERARCHIES:
        strength = beliefs.boundaries @ np.array([1 - of_objects, of_objects], np.float32) + 0.005
        hierarchy = merge(scene.graph, boundaries=strength, size_power=size_power)
        bits, (_, regions) = hierarchy.bits(), hierarchy.level(finest)
        found += [bits[regions], bits[len(bits) - len(regions) + 1 :]]
        for level in PAIR_LEVELS:
            groups, regions = hierarchy.level(level)
            first, second = regions[scene.graph.coarsened(groups)[0].edges.T]
            found.append(bits[first] | bits[second])
    return np.concatenate(found)


def global_search(scene: Scene, beliefs: Beliefs, seeds: Seeds, model: Model) -> np.ndarray:
    """For each seed, the figures that best trade its guesses against gaps in their outlines."""
    graph = scene.graph
    [logits] = run_network(model, "masks", *mask_inputs(scene, beliefs, seeds))
    gaps = graph.lengths * (1 - beliefs.boundaries.max(axis=1)) ** 4
    found = []
    for guess, bias, closure in CUTS:
        unaries = (-bias - logits[:, guess]) * graph.areas
        figures = unaries < 0
        if closure:  # area grows as an outline's square, so this weighs them alike at every size
            scales = closure * np.sqrt(figures @ graph.areas + 20)
            figures = min_cuts(graph.edges, gaps, unaries, scales)
        found.append(_without_specks(graph, figures))
    return np.concatenate(found)


def _without_specks(graph: Adjacency, figures: np.ndarray) -> np.ndarray:
    pieces, rows = components(graph.edges, figures)
    areas = sums(pieces, graph.areas)
    kept = areas >= SPECK * np.bincount(rows, areas)[rows]
    starts = np.flatnonzero(np.diff(rows[kept], prepend=-1))
    return np.bitwise_or.reduceat(pieces[kept], starts)
