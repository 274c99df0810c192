"""Candidate regions, from merging hierarchies and from seeded cuts."""

from typing import NamedTuple

import numpy as np

from regionmill.regions.bits import pack
from regionmill.tasks.cuts import components, min_cuts
from regionmill.tasks.learned.beliefs import Beliefs
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.learned.seeds import Seeds, mask_inputs
from regionmill.tasks.merging import merge
from regionmill.tasks.recipe import Model

# Share of the object boundary against any region's, how much size delays a merge, regions kept.
HIERARCHIES = ((1.0, 0.0, 250), (1.0, 0.25, 400), (0.5, 0.5, 300), (0.0, 0.15, 300))
# Guess, bias added to its logits, and the weight of the outline in pixels.
CUTS = ((0, 0.0, 3.0), (1, 0.0, 3.0), (2, 0.0, 3.0), (3, 0.0, 3.0))


class Cuts(NamedTuple):
    bits: np.ndarray
    masks: np.ndarray  # (seeds, n): probability that a node is in the seed's object
    anchors: np.ndarray  # (seeds,): each seed's largest node


def local_search(scene: Scene, beliefs: Beliefs) -> np.ndarray:
    """The upper regions of several average-linkage hierarchies, as bits."""
    found = []
    for of_objects, size_power, kept in HIERARCHIES:
        strength = beliefs.boundaries @ np.float32([1 - of_objects, of_objects]) + 0.005
        hierarchy = merge(scene.graph, boundaries=strength, size_power=size_power)
        bits, (_, level) = hierarchy.bits(), hierarchy.level(kept // 2)
        found += [bits[level], bits[len(bits) - len(level) + 1 :]]
    return np.concatenate(found)


def global_search(scene: Scene, beliefs: Beliefs, seeds: Seeds, model: Model) -> Cuts:
    """For each seed, the figures that best trade its masks against outlines with gaps."""
    graph = scene.graph
    [logits] = run_network(model, "masks", *mask_inputs(scene, beliefs, seeds))
    gaps = graph.lengths * (1 - beliefs.boundaries.max(axis=1)) ** 4
    unaries = np.concatenate([(-bias - logits[:, guess]) * graph.areas for guess, bias, _ in CUTS])
    scales = np.repeat([scale for *_, scale in CUTS], len(logits))
    figures = min_cuts(graph.edges, gaps, unaries, scales)
    by_size = np.argsort(graph.areas, kind="stable")
    anchors = np.empty(len(logits), np.int64)
    anchors[seeds.groups[by_size]] = by_size
    pieces, rows = components(graph.edges, figures)
    anchor = anchors[rows % len(logits)]
    seeded = pieces[np.arange(len(rows)), anchor >> 3] >> (anchor & 7) & 1 > 0
    masks = 1 / (1 + np.exp(np.minimum(-logits[:, 0], 30)))
    return Cuts(np.concatenate([pack(figures), pieces[seeded]]), masks, anchors)
