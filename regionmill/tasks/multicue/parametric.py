"""Exact parametric minimum cuts, by divide and conquer (Eisner and Severance, 1976)."""

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.cuts import min_cuts


def breakpoints(
    edges: np.ndarray, weights: np.ndarray, unaries: np.ndarray, areas: np.ndarray, skip: float = 0
) -> np.ndarray:
    """For each row of `unaries` (m, n), the lambda above which each node is in the figure y with
    the least

        sum((unaries[row, i] - lambda * areas[i]) * y[i]) + sum(weights[e] for edges e that y cuts)

    The figures are nested, so these values give them all, from the empty one to the full one.
    An interval whose ends differ by less than the share `skip` in area is left unsplit: its nodes
    all get the lambda at which its two ends tie.
    """
    rows, count = unaries.shape
    result = np.empty(rows * count)
    # An interval is the nodes between two known figures. Those of all rows are cut as one graph.
    nodes = np.arange(rows * count)
    intervals, pulls, areas = nodes // count, unaries.astype(float).ravel(), np.tile(areas, rows)
    edges = (edges + count * np.arange(rows)[:, None, None]).reshape(-1, 2).astype(np.int32)
    weights = np.tile(weights.astype(float), rows)
    below = np.zeros(rows)  # the area of each interval's smaller end
    while len(nodes):
        sizes = np.bincount(intervals, areas, len(below))
        ties = np.bincount(intervals, pulls, len(below))[intervals] / sizes[intervals]
        result[nodes] = ties
        # If any figure lies between the ends, one beats them both where they tie.
        tilted = np.where((sizes < skip * (below + sizes))[intervals], np.inf, pulls - ties * areas)
        figure = min_cuts(edges, weights, tilted[None])[0]
        inner = np.bincount(intervals, areas * figure, len(below))
        splits = (inner > 0) & (inner < sizes)
        stays = splits[intervals]
        edges, weights = _separate(edges, weights, pulls, figure, stays)
        intervals = (2 * np.cumsum(splits)[intervals] - 1 - figure)[stays]
        below = np.column_stack([below, below + inner])[splits].ravel()
        nodes, pulls, areas = nodes[stays], pulls[stays], areas[stays]
    return result.reshape(rows, count)


@kernel
def _separate(
    edges: np.ndarray, weights: np.ndarray, pulls: np.ndarray, figure: np.ndarray, stays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move the cut edges into `pulls`, and renumber the others among the nodes that stay.

    The figure's side is next solved with the other held as ground, and the reverse.
    """
    numbers, count = np.empty(len(stays), np.int32), 0
    for node in range(len(stays)):
        numbers[node] = count
        count += stays[node]
    kept = 0
    for edge in range(len(edges)):
        a, b, weight = edges[edge, 0], edges[edge, 1], weights[edge]
        if figure[a] != figure[b]:
            pulls[a] += weight if figure[a] else -weight
            pulls[b] += weight if figure[b] else -weight
        elif stays[a]:
            edges[kept, 0], edges[kept, 1], weights[kept] = numbers[a], numbers[b], weight
            kept += 1
    return edges[:kept], weights[:kept]
