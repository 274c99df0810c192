"""Refined superpixels, and the local search: greedy merging by the similarity of equation 1."""

from dataclasses import dataclass

import numpy as np

from regionmill.tasks.adjacency import Adjacency, adjacency, pool
from regionmill.tasks.merging import Hierarchy, merge

SIMILARITY = 0.8  # refinement ends at the first merge of a less similar pair
SMALL = 0.0007  # regions under this share of the image merge first
MAX_NODES = 200  # refinement goes on until no more are left, which bounds the time of the cuts


@dataclass(frozen=True)
class Refined:
    """labels: (h, w). counts: (nodes, words), how often each visual word occurs in each node."""

    labels: np.ndarray
    graph: Adjacency
    counts: np.ndarray


def refine(
    labels: np.ndarray,
    counts: np.ndarray,
    similarity: float = SIMILARITY,
    max_nodes: int = MAX_NODES,
) -> Refined:
    """Merge superpixels while they are much alike (section 3.2)."""
    graph, _ = adjacency(labels)
    hierarchy = _merge(graph, counts)
    alike = np.maximum.accumulate(hierarchy.costs) <= 2 * (1 - similarity)
    groups, regions = hierarchy.level(min(max_nodes, len(graph) - int(alike.sum())))
    coarse, _ = graph.coarsened(groups)
    return Refined(groups.take(labels), coarse, pool(groups, counts, len(regions)))


def local_search(refined: Refined) -> np.ndarray:
    """Merge up to the whole image, and return every region on the way as bits (section 3.3)."""
    return _merge(refined.graph, refined.counts).bits()


def normalised(counts: np.ndarray) -> np.ndarray:
    """Scale rows to sum to 1. Chi-squared on them is the mean of SIFT's and colour's."""
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def _merge(graph: Adjacency, counts: np.ndarray) -> Hierarchy:
    # With the paper's weights of 1, 1 and 2, a merge costs 2 * (1 - similarity).
    return merge(graph, histograms=normalised(counts), size_weight=1, small=SMALL)
