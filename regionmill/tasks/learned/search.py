"""Candidate regions: from merging hierarchies, from seeded cuts, and from the detections."""

from typing import NamedTuple

import numpy as np

from regionmill.regions.bits import pack
from regionmill.tasks.cuts import min_cuts
from regionmill.tasks.learned.boundaries import GraphOutputs
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.learned.seeds import Seeds, mask_inputs
from regionmill.tasks.learned.specks import without_specks
from regionmill.tasks.merging import merge
from regionmill.tasks.recipe import Model


class Merging(NamedTuple):
    of_objects: bool  # whether it follows the boundaries of objects, or those of any region
    size_power: float  # how much size delays a merge
    pair_levels: tuple[int, ...]  # at so many regions, touching ones are also joined two by two


class Cut(NamedTuple):
    guess: int  # which of the mask network's guesses it starts from
    bias: float  # added to that guess's logits
    closure: float  # the weight of gaps in the outline; at 0 the guess is only thresholded


HIERARCHIES = (Merging(True, 0.3, (6, 12, 48)), Merging(False, 0.6, (6, 12, 24)))
KEPT_SHARE = 0.26  # of the superpixels' number: the regions of a hierarchy's finest kept level
CUTS = (
    Cut(0, 0.0, 0.05),
    Cut(1, -1.0, 0.0),
    Cut(1, 1.0, 0.0),
    Cut(1, 3.5, 0.0),
    Cut(2, -1.0, 0.0),
    Cut(2, 2.0, 0.0),
    Cut(3, 0.0, 0.0),
    Cut(3, 3.5, 0.0),
)
DETECTION_THRESHOLDS = (-0.7, 1.2)


class Candidates(NamedTuple):
    """Distinct regions, none of them empty."""

    bits: np.ndarray
    votes: np.ndarray  # (candidates, searches): how often each search found it


def local_search(scene: Scene, predicted: GraphOutputs, budget: Budget) -> list[np.ndarray]:
    """Return the upper regions of each average-linkage hierarchy, and then pairs of them."""
    found, pairs = [], []
    kept = max(round(KEPT_SHARE * budget.superpixels), 1)
    for of_objects, size_power, pair_levels in HIERARCHIES:
        strength = predicted.boundaries[:, int(of_objects)] + 0.005
        if of_objects:  # the background merges early, which leaves the kept regions to the objects
            strength *= 0.05 + np.maximum(*predicted.figure[scene.graph.edges.T])
        hierarchy = merge(scene.graph, boundaries=strength, size_power=size_power)
        bits = hierarchy.bits()
        _, finest = hierarchy.level(kept)
        coarser = bits[len(bits) - len(finest) + 1 :]  # the results of all later merges
        found.append(np.concatenate([bits[finest], coarser]))
        for level in pair_levels:
            groups, regions = hierarchy.level(min(level, budget.seeds // 2))
            coarse, _ = scene.graph.coarsened(groups)
            first, second = regions[coarse.edges.T]
            pairs.append(bits[first] | bits[second])
    return [*found, np.concatenate(pairs)]


def global_search(
    scene: Scene, predicted: GraphOutputs, seeds: Seeds, model: Model
) -> list[np.ndarray]:
    """Return each cut's figures, one for each seed, and then the detections at each threshold."""
    graph = scene.graph
    [logits] = run_network(model, "masks", mask_inputs(scene, predicted, seeds))
    strongest = np.maximum(*predicted.boundaries.T)
    gaps = graph.lengths * (1 - strongest) ** 4
    figures = []
    for guess, bias, closure in CUTS:
        figure = logits[:, guess] > -bias
        if closure:  # area grows as an outline's square, so this weighs them alike at every size
            scales = closure * np.sqrt(figure @ graph.areas + 20)
            unaries = (-bias - logits[:, guess]) * graph.areas
            figure = min_cuts(graph.edges, gaps, unaries, scales)
        figures.append(pack(figure))
    figures += [pack(scene.detections.logits > threshold) for threshold in DETECTION_THRESHOLDS]
    cleaned = without_specks(graph, np.concatenate(figures))
    return np.split(cleaned, np.cumsum([len(bits) for bits in figures[:-1]]))


def candidates(local: list[np.ndarray], cuts: list[np.ndarray]) -> Candidates:
    """Pool the searches' regions, and count how often each search found each one."""
    searches = [*local, *cuts]
    bits = np.concatenate(searches)
    # A dictionary numbers the distinct rows much sooner than `np.unique` would.
    numbers = {bytes(bits.shape[1]): 0}  # the empty region, which is dropped below
    rows = bits.view(f"V{bits.shape[1]}").ravel().tolist()
    found = np.array([numbers.setdefault(row, len(numbers)) for row in rows])
    votes = np.zeros((len(numbers), len(searches)), np.float32)
    by_search = np.repeat(np.arange(len(searches)), [len(search) for search in searches])
    np.add.at(votes, (found, by_search), 1)
    distinct = np.frombuffer(bytearray().join(numbers), np.uint8).reshape(len(numbers), -1)
    return Candidates(distinct[1:], votes[1:])
