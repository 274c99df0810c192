"""Exact parametric minimum cuts: the best figure at every scale."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from regionmill.tasks.flows import NONE, Arcs, SpanningTree, diffuse, exact_breakpoints

SWEEPS = 30  # of diffusion; this changes the speed, but never the result


def breakpoints(
    edges: np.ndarray, weights: np.ndarray, unaries: np.ndarray, areas: np.ndarray, skip: float = 0
) -> np.ndarray:
    """Return (m, n): the lambda above which each node is in the best figure of each energy.

    For a row of the finite `unaries` (m, n), the best figure y has the least

        sum((unaries[row, i] - lambda * areas[i]) * y[i]) + sum(weights[e] for edges e that y cuts)

    The figures are nested, so these values give them all, from the empty one to the full one.
    An interval whose ends differ by less than the share `skip` in area is left unsplit: its nodes
    all get the lambda at which its two ends tie.

    The graph must be connected. Weights are rounded to float32.
    """
    unaries, areas = np.ascontiguousarray(unaries, np.float64), areas.astype(np.float64)
    capacities = np.outer(weights.astype(np.float32), np.ones(len(unaries), np.float32))
    heights = (unaries / areas).T.astype(np.float32, order="C")
    flows = diffuse(edges, capacities, areas.astype(np.float32), heights, SWEEPS)
    arcs = Arcs.of(edges, len(areas))
    tree = _widest_tree(arcs, edges, weights)
    return exact_breakpoints(arcs, capacities, flows, unaries, areas, float(skip), tree)


def _widest_tree(arcs: Arcs, edges: np.ndarray, weights: np.ndarray) -> SpanningTree:
    """Return the spanning tree of the heaviest edges, which can carry the most flow."""
    count = len(arcs.starts) - 1
    narrowness = coo_array((1 / (weights + 1e-12), edges.T), shape=(count, count))
    order, parents = breadth_first_order(minimum_spanning_tree(narrowness), 0, directed=False)
    tails = arcs.heads[arcs.twins]
    to_parent = np.flatnonzero(parents[tails] == arcs.heads)
    upward = np.full(count, NONE)
    upward[tails[to_parent]] = to_parent
    return SpanningTree(order[::-1].astype(np.uint32), upward)
