"""Maximum flows for many energies on one graph: the kernels behind all minimum cuts.

A node's unary is an excess of fluid, or a deficit if it is negative, and an edge's weight is its
capacity. Once no excess can flow to a deficit, the nodes that could still pass fluid to one are the
smallest figure of least energy. Any flow within the capacities is a valid start. So `diffuse` first
does most of the work for all energies at once, in vector instructions, and an exact push-relabel
search (Goldberg and Tarjan, 1988) finishes each. A general solver takes several times as long on
such small graphs.
"""

from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import neighbour_lists

OVERSHOOT = 1.6  # times the flow that would level an edge's two ends; this converges sooner
NONE = np.uint32(2**30)  # no level, or no arc


class Arcs(NamedTuple):
    """A graph's edges in both directions. Node i's arcs are `starts[i]` up to `starts[i + 1]`.

    heads: the node that each arc leads to. twins: the arc that leads back.
    forward: for each edge, its arc from the first end to the second. All are uint32.
    """

    starts: np.ndarray
    heads: np.ndarray
    twins: np.ndarray
    forward: np.ndarray

    @classmethod
    def of(cls, edges: np.ndarray, count: int) -> "Arcs":
        starts, heads, via = neighbour_lists(edges, count)
        by_edge = np.empty((len(edges), 2), np.uint32)
        is_forward = (heads == edges[via, 1]).view(np.uint8)
        by_edge[via, is_forward] = np.arange(len(heads))
        return cls(starts, heads, by_edge[via, 1 - is_forward], by_edge[:, 1].copy())


class SpanningTree(NamedTuple):
    """order: the nodes, children before parents. upward: each node's arc to its parent, or NONE."""

    order: np.ndarray
    upward: np.ndarray


@kernel(fastmath=True)
def diffuse(
    edges: np.ndarray, capacities: np.ndarray, areas: np.ndarray, heights: np.ndarray, sweeps: int
) -> np.ndarray:
    """Let fluid run downhill, and return the flows (e, m) from each edge's first end to its second.

    capacities: (e, m). areas: (n,). heights: (n, m), excess over area, finite; it is overwritten.
    All are float32, with a column for each energy.
    """
    flows = np.zeros(capacities.shape, np.float32)
    for _ in range(sweeps):
        for edge in range(len(edges)):
            a, b = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
            fall, rise = np.float32(1) / areas[a], np.float32(1) / areas[b]
            rate = np.float32(OVERSHOOT) / (fall + rise)
            for column in range(heights.shape[1]):
                here, there = heights[a, column], heights[b, column]
                before, capacity = flows[edge, column], capacities[edge, column]
                after = min(max(before + rate * (here - there), -capacity), capacity)
                flows[edge, column] = after
                heights[a, column] = here - fall * (after - before)
                heights[b, column] = there + rise * (after - before)
    return flows


@kernel
def exact_figures(
    arcs: Arcs, capacities: np.ndarray, flows: np.ndarray, unaries: np.ndarray
) -> np.ndarray:
    """The smallest best figure, bool (m, n), for each row of `unaries`, starting from `flows`."""
    figures = np.zeros(unaries.shape, np.bool_)
    count = unaries.shape[1]
    nodes = np.arange(count).astype(np.uint32)
    residual, excess = np.empty(len(arcs.heads)), np.empty(count)
    levels, queue = np.empty(count, np.uint32), np.empty(count + 1, np.uint32)
    for row in range(len(unaries)):
        _start(arcs, capacities[:, row], flows[:, row], unaries[row], residual, excess)
        size = _push_flow(arcs, nodes, residual, excess, levels, queue)
        for node in queue[:size]:
            figures[row, node] = True
    return figures


@kernel
def exact_breakpoints(
    arcs: Arcs,
    capacities: np.ndarray,
    flows: np.ndarray,
    unaries: np.ndarray,
    areas: np.ndarray,
    skip: float,
    tree: SpanningTree,
) -> np.ndarray:
    """Each node's breakpoint (m, n), by divide and conquer (Eisner and Severance, 1976).

    An interval is the nodes between two known figures: a slice of `order`. It starts from `flows`,
    and hands its flow on to its halves.
    """
    lambdas = np.zeros(unaries.shape)
    count = unaries.shape[1]
    residual, excess = np.empty(len(arcs.heads)), np.empty(count)
    levels, queue = np.empty(count, np.uint32), np.empty(count + 1, np.uint32)
    for row in range(len(unaries)):
        _start(arcs, capacities[:, row], flows[:, row], unaries[row], residual, excess)
        order = tree.order.copy()
        rounding = 1e-12 * _total(np.abs(excess), order)
        intervals = [(0, count, 0.0)]  # first, last, and the area of the smaller figure
        while intervals:
            first, last, below = intervals.pop()
            nodes = order[first:last]
            area = _total(areas, nodes)
            # Move lambda to where the two figures tie. If any lies between them, it wins there.
            step = _total(excess, nodes) / area
            for node in nodes:
                lambdas[row, node] += step
                excess[node] -= step * areas[node]
            if len(nodes) == 1 or area < skip * (below + area):
                continue
            _drain(arcs, tree, nodes, residual, excess)
            size = _push_flow(arcs, nodes, residual, excess, levels, queue)
            if size < len(nodes) and _total(excess, queue[:size]) < -rounding:
                _split(arcs, nodes, residual, levels, queue, size)
                intervals.append((first, first + size, below))
                intervals.append((first + size, last, below + _total(areas, nodes[:size])))
    return lambdas


@kernel
def _start(
    arcs: Arcs,
    capacities: np.ndarray,
    flows: np.ndarray,
    unaries: np.ndarray,
    residual: np.ndarray,
    excess: np.ndarray,
) -> None:
    """Fill in each arc's `residual` capacity and each node's `excess` under the edges' `flows`."""
    for node in range(len(unaries)):
        excess[node] = unaries[node]
    for edge in range(len(flows)):
        arc, flow = arcs.forward[edge], np.float64(flows[edge])
        twin = arcs.twins[arc]
        residual[arc], residual[twin] = capacities[edge] - flow, capacities[edge] + flow
        excess[arcs.heads[twin]] -= flow
        excess[arcs.heads[arc]] += flow


@kernel
def _drain(
    arcs: Arcs, tree: SpanningTree, nodes: np.ndarray, residual: np.ndarray, excess: np.ndarray
) -> None:
    """Pass excess and deficit alike towards the root, so that they cancel over long distances."""
    for node in nodes:
        arc = tree.upward[node]
        if arc != NONE:
            twin = arcs.twins[arc]
            flow = min(max(excess[node], -residual[twin]), residual[arc])
            residual[arc] -= flow
            residual[twin] += flow
            excess[node] -= flow
            excess[arcs.heads[arc]] += flow


@kernel
def _push_flow(
    arcs: Arcs,
    nodes: np.ndarray,
    residual: np.ndarray,
    excess: np.ndarray,
    levels: np.ndarray,
    queue: np.ndarray,
) -> int:
    """Complete the flow among `nodes`, which no open arc may join to others.

    Returns the size of the figure, whose nodes are then the first in `queue`. The inner loops
    select where they could branch, since a CPU could not predict those branches.
    """
    starts, heads, twins, _ = arcs
    one = np.uint32(1)
    while True:
        # A breadth-first search gives each node's level: its distance from the nearest deficit.
        size = 0
        for node in nodes:
            levels[node] = np.uint32(0) if excess[node] < 0 else NONE
            queue[np.uint32(size)] = node
            size += excess[node] < 0
        deficits, done = size, 0
        while done < size:
            node = queue[np.uint32(done)]
            done += 1
            for arc in range(starts[node], starts[node + one]):
                other = heads[arc]
                is_new = (levels[other] == NONE) & (residual[twins[arc]] > 0)
                levels[other] = levels[node] + one if is_new else levels[other]
                queue[np.uint32(size)] = other
                size += is_new

        # From the furthest node inwards, push all that fits to lower levels.
        has_pushed = False
        for place in range(size - 1, deficits - 1, -1):
            node = queue[np.uint32(place)]
            left, level = excess[node], levels[node]
            if left > 0:
                has_pushed = True
                for arc in range(starts[node], starts[node + one]):
                    other = heads[arc]
                    flow = min(left, residual[arc]) if levels[other] < level else 0.0
                    residual[arc] -= flow
                    residual[twins[arc]] += flow
                    excess[other] += flow
                    left -= flow
                excess[node] = left
        if not has_pushed:
            return size


@kernel
def _split(
    arcs: Arcs,
    nodes: np.ndarray,
    residual: np.ndarray,
    levels: np.ndarray,
    queue: np.ndarray,
    size: int,
) -> None:
    """After `_push_flow`, close the arcs that the figure cuts, and move it to the front of `nodes`.

    Both parts keep their order.
    """
    inside, outside = 0, size
    for node in nodes:
        if levels[node] == NONE:
            queue[outside] = node
            outside += 1
            continue
        queue[inside] = node
        inside += 1
        for arc in range(arcs.starts[node], arcs.starts[node + np.uint32(1)]):
            if levels[arcs.heads[arc]] == NONE:
                residual[arc] = 0
    for place in range(len(nodes)):
        nodes[place] = queue[place]


@kernel
def _total(values: np.ndarray, nodes: np.ndarray) -> float:
    total = 0.0
    for node in nodes:
        total += values[node]
    return total
