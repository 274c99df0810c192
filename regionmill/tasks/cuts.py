"""Global search: exact figure-ground labellings of a graph by minimum cuts, many at a time."""

import maxflow
import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import neighbour_lists

_BATCH_NODES = 16_384  # keeps the solver's graph in the CPU's cache


def min_cuts(
    edges: np.ndarray, weights: np.ndarray, unaries: np.ndarray, scales: np.ndarray | None = None
) -> np.ndarray:
    """For each row of `unaries` (m, n), the smallest figure y, bool (m, n), that minimises

        sum(unaries[row, i] * y[i]) + scales[row] * sum(weights[e] for edges e that y cuts)

    Weights and scales (1 by default) are not negative. A unary of -inf holds its node in the
    figure and +inf in the ground, at almost no cost in time.
    """
    count = unaries.shape[1]
    lists = neighbour_lists(edges, count)
    weights = np.ascontiguousarray(weights, np.float64)
    unaries = np.ascontiguousarray(unaries, np.result_type(unaries, np.float32))
    scales = np.ones(len(unaries)) if scales is None else np.ascontiguousarray(scales, np.float64)
    figures = np.zeros(unaries.shape, bool)
    done = 0
    while done < len(unaries):
        done, places, pulls, tails, heads, capacities = _settle(
            *lists, weights, unaries, scales, figures, done
        )
        if len(places):
            # The open nodes of many rows form one graph, which spreads the cost of the calls.
            solver = maxflow.GraphFloat(len(places), len(tails))
            nodes = solver.add_nodes(len(places))
            solver.add_edges(tails, heads, capacities, capacities)
            solver.add_grid_tedges(nodes, np.maximum(pulls, 0), np.maximum(-pulls, 0))
            solver.maxflow()
            figures.ravel()[places] = solver.get_grid_segments(nodes)
    return figures


@kernel
def _settle(
    starts: np.ndarray,
    neighbours: np.ndarray,
    via: np.ndarray,
    weights: np.ndarray,
    unaries: np.ndarray,
    scales: np.ndarray,
    figures: np.ndarray,
    row: int,
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Label each node whose unary outweighs all its open edges, and pass its pull along them.

    Goes on from `row` until a batch of nodes is left open. Returns the next row, those nodes'
    places in `figures` and their unaries, and the edges among them.
    """
    count = unaries.shape[1]
    room = _BATCH_NODES + count
    edge_room = 4 * _BATCH_NODES + len(weights)
    places, pulls = np.empty(room, np.int64), np.empty(room)
    tails, heads = np.empty(edge_room, np.uint32), np.empty(edge_room, np.uint32)
    capacities = np.empty(edge_room)
    degrees = np.zeros(count)
    for node in range(count):
        for slot in range(starts[node], starts[node + 1]):
            degrees[node] += weights[via[slot]]
    unary, slack, queue = np.empty(count), np.empty(count), np.empty(count + 1, np.uint32)
    sides = np.empty(count, np.int8)  # 1 for ground, -1 for figure, 0 while open
    doubtful, numbers = np.empty(count + 1, np.uint32), np.empty(count, np.uint32)
    node_count = edge_count = 0
    while row < len(unaries) and node_count <= _BATCH_NODES and edge_count <= 4 * _BATCH_NODES:
        scale, doubts, queued = scales[row], 0, 0
        for node in range(count):
            pull, bound = unaries[row, node], scale * degrees[node]
            sides[node] = np.int8(pull > bound) - np.int8(pull < -bound)
            figures[row, node] = pull < -bound
        # Most nodes are clear at once, so only the others' edges are ever visited.
        for node in range(count):
            doubtful[doubts] = node
            doubts += sides[node] == 0
        for node in doubtful[:doubts]:
            pull = loose = 0.0
            for slot in range(starts[node], starts[node + 1]):
                side, weight = sides[neighbours[slot]], weights[via[slot]]
                pull, loose = pull + side * weight, loose + (side == 0) * weight
            unary[node], slack[node] = unaries[row, node] + scale * pull, scale * loose
            queue[queued] = node
            queued += abs(unary[node]) > slack[node]
        for node in queue[:queued]:
            sides[node] = 1 if unary[node] > 0 else -1
        while queued:
            queued -= 1
            node = queue[queued]
            figures[row, node] = sides[node] < 0
            for slot in range(starts[node], starts[node + 1]):
                other = neighbours[slot]
                if not sides[other]:
                    weight = scale * weights[via[slot]]
                    unary[other] += sides[node] * weight
                    slack[other] -= weight
                    if abs(unary[other]) > slack[other]:
                        sides[other], queue[queued] = 1 if unary[other] >= 0 else -1, other
                        queued += 1
        for node in doubtful[:doubts]:
            if not sides[node]:
                numbers[node] = node_count
                places[node_count], pulls[node_count] = row * count + node, unary[node]
                for slot in range(starts[node], starts[node + 1]):
                    other = neighbours[slot]
                    if other < node and not sides[other]:
                        tails[edge_count], heads[edge_count] = node_count, numbers[other]
                        capacities[edge_count] = scale * weights[via[slot]]
                        edge_count += 1
                node_count += 1
        row += 1
    return (
        row,
        places[:node_count],
        pulls[:node_count],
        tails[:edge_count],
        heads[:edge_count],
        capacities[:edge_count],
    )


def components(edges: np.ndarray, figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The connected pieces of each row of `figures`, as bits, and the row that each came from."""
    starts, neighbours, _ = neighbour_lists(edges, figures.shape[1])
    pieces, rows = _number_pieces(starts, neighbours, np.ascontiguousarray(figures))
    bits = np.zeros((len(rows), (figures.shape[1] + 7) // 8), np.uint8)
    _set_bits(pieces, bits)
    return bits, rows


@kernel
def _number_pieces(
    starts: np.ndarray, neighbours: np.ndarray, figures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    pieces = np.full(figures.shape, -1, np.int32)
    rows, stack = np.empty(figures.size, np.int32), np.empty(figures.shape[1], np.uint32)
    found = 0
    for row in range(len(figures)):
        for first in range(figures.shape[1]):
            if not figures[row, first] or pieces[row, first] >= 0:
                continue
            pieces[row, first], stack[0], depth = found, first, 1
            while depth:
                depth -= 1
                node = stack[depth]
                for slot in range(starts[node], starts[node + 1]):
                    other = neighbours[slot]
                    if figures[row, other] and pieces[row, other] < 0:
                        pieces[row, other], stack[depth] = found, other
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
