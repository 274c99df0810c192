"""Global search: exact figure-ground labellings of a graph by minimum cuts, many at a time."""

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import neighbour_lists
from regionmill.tasks.flows import Arcs, diffuse, exact_figures

# These change the speed, but never the result.
_BATCH = 128  # energies that diffuse together
_MIN_SWEEPS, _MAX_SWEEPS = 3, 30
_HIGHEST = 1e30  # stands in for an infinite unary while diffusing


def min_cuts(
    edges: np.ndarray, weights: np.ndarray, unaries: np.ndarray, scales: np.ndarray | None = None
) -> np.ndarray:
    """For each row of `unaries` (m, n), return the smallest figure y, bool (m, n), that minimises

        sum(unaries[row, i] * y[i]) + scales[row] * sum(weights[e] for edges e that y cuts)

    Weights and scales (1 by default) are not negative, and their product is rounded to float32.
    A unary of -inf holds its node in the figure, and +inf holds it in the ground.
    """
    count = unaries.shape[1]
    arcs, areas = Arcs.of(edges, count), np.ones(count, np.float32)
    weights = weights.astype(np.float32)
    unaries = np.ascontiguousarray(unaries, np.float64)
    scales = np.ones(len(unaries), np.float32) if scales is None else scales.astype(np.float32)
    degrees = np.bincount(edges.ravel(), weights.repeat(2), count)
    figures = np.empty(unaries.shape, bool)
    for first in range(0, len(unaries), _BATCH):
        rows = slice(first, first + _BATCH)
        capacities = np.outer(weights, scales[rows])
        heights = unaries[rows].T.astype(np.float32, order="C").clip(-_HIGHEST, _HIGHEST)
        # A node is decided if its unary outweighs its edges. Where few are, flow has far to go, so
        # more sweeps pay. Every eighth energy is enough to tell.
        undecided = np.abs(unaries[rows][::8]) < np.outer(scales[rows][::8], degrees)
        sweeps = max(_MIN_SWEEPS, int(_MAX_SWEEPS * undecided.mean()))
        flows = diffuse(edges, capacities, areas, heights, sweeps)
        figures[rows] = exact_figures(arcs, capacities, flows, unaries[rows])
    return figures


def components(edges: np.ndarray, figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the connected pieces of each row of `figures`, as bits, and each piece's row."""
    starts, neighbours, _ = neighbour_lists(edges, figures.shape[1])
    pieces, rows = _number_pieces(starts, neighbours, np.ascontiguousarray(figures))
    bits = np.zeros((len(rows), (figures.shape[1] + 7) // 8), np.uint8)
    _set_bits(pieces, bits)
    return bits, rows


@kernel
def _number_pieces(
    starts: np.ndarray, neighbours: np.ndarray, figures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Flood-fill each figure. Returns each node's piece (m, n), or -1, and each piece's row."""
    pieces = np.full(figures.shape, -1, np.int32)
    rows = np.empty(figures.size, np.int32)
    stack = np.empty(figures.shape[1], np.uint32)
    found = 0
    for row in range(len(figures)):
        for first in range(figures.shape[1]):
            if not figures[row, first] or pieces[row, first] >= 0:
                continue
            pieces[row, first] = found
            stack[0], depth = first, 1
            while depth:
                depth -= 1
                node = stack[depth]
                for slot in range(starts[node], starts[node + 1]):
                    other = neighbours[slot]
                    if figures[row, other] and pieces[row, other] < 0:
                        pieces[row, other] = found
                        stack[depth] = other
                        depth += 1
            rows[found] = row
            found += 1
    return pieces, rows[:found]


@kernel
def _set_bits(pieces: np.ndarray, bits: np.ndarray) -> None:
    for row in range(len(pieces)):
        for node in range(pieces.shape[1]):
            if pieces[row, node] >= 0:
                bits[pieces[row, node], node >> 3] |= 1 << (node & 7)
