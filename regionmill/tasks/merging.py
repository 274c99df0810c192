"""Local search: merge the cheapest pair of touching regions, again and again, into a tree."""

from dataclasses import dataclass

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import Adjacency

SMALL_FIRST = 1000.0  # taken off the cost of a merge that involves a small region


@dataclass(frozen=True)
class Hierarchy:
    """Regions 0 to n - 1 are the graph's nodes. Merge i makes region n + i from `children[i]`."""

    children: np.ndarray
    costs: np.ndarray

    def __len__(self) -> int:
        """The number of nodes."""
        return len(self.children) + 1

    def bits(self) -> np.ndarray:
        """Every region as a set of nodes: (2n - 1) rows of bits."""
        return _region_bits(self.children)

    def level(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Stop at `count` regions. Returns each node's group, and each group's region."""
        return _level(self.children, max(0, len(self) - count))


def merge(
    graph: Adjacency,
    *,
    boundaries: np.ndarray | None = None,
    histograms: np.ndarray | None = None,
    size_weight: float = 0,
    size_power: float = 0,
    small: float = 0,
) -> Hierarchy:
    """Merge a connected graph greedily (Uijlings et al., 2013). Two regions cost

        (mean boundary + chi-squared) * smaller ** size_power + size_weight * (smaller + larger)

    where sizes are shares of the image, `boundaries` (e,) are averaged by length, and the
    normalised `histograms` (n, bins) by area. Regions below the share `small` merge first.
    """
    if boundaries is None:
        boundaries = np.zeros(len(graph.edges))
    if histograms is None:
        histograms = np.zeros((len(graph), 0))
    children, costs = _merge(
        graph.edges.copy(),
        graph.lengths.astype(np.float64),
        (boundaries * graph.lengths).astype(np.float64),
        graph.areas / graph.areas.sum(dtype=np.float64),
        np.array(histograms, np.float32, order="C"),
        float(size_weight),
        float(size_power),
        float(small),
    )
    return Hierarchy(children, costs)


@kernel(fastmath=True)
def chi_squared(first: np.ndarray, second: np.ndarray) -> float:
    """Half the usual sum, so 0 to 1 for two normalised float32 histograms."""
    total = np.float32(0)
    for k in range(len(first)):
        total += (first[k] - second[k]) ** 2 / (first[k] + second[k] + np.float32(1e-12))
    return 0.5 * float(total)


@kernel
def _merge(
    ends: np.ndarray,
    lengths: np.ndarray,
    strengths: np.ndarray,
    shares: np.ndarray,
    histograms: np.ndarray,
    size_weight: float,
    size_power: float,
    small: float,
) -> tuple[np.ndarray, np.ndarray]:
    count, edge_count = len(shares), len(ends)
    # A tournament: leaf edge_count + e is edge e, and each slot above holds the cheaper of two.
    costs = np.full(edge_count, np.inf)
    winners = np.empty(2 * edge_count, np.int32)
    for slot in range(2 * edge_count - 1, 0, -1):
        winners[slot] = slot - edge_count if slot >= edge_count else winners[2 * slot]
    # Each node heads a linked list of half-edges, numbered 2 * edge + end.
    heads, following = np.full(count, -1, np.int32), np.empty(2 * edge_count, np.int32)
    for half in range(2 * edge_count):
        node = ends[half >> 1, half & 1]
        following[half], heads[node] = heads[node], half
    regions, edge_to = np.empty(count, np.int32), np.full(count, -1, np.int32)
    scales = np.empty(count)
    for node in range(count):
        regions[node], scales[node] = node, shares[node] ** size_power
    stale = np.empty(edge_count, np.int32)
    for edge in range(edge_count):
        stale[edge] = edge
    stale_count = edge_count
    children, merge_costs = np.empty((count - 1, 2), np.int32), np.empty(count - 1)

    for step in range(count - 1):
        for index in range(stale_count):
            edge = stale[index]
            a, b = ends[edge, 0], ends[edge, 1]
            edge_to[a] = edge_to[b] = -1
            cost = np.inf
            if lengths[edge]:  # a length of 0 marks an edge that is gone
                cost = strengths[edge] / lengths[edge]
                if histograms.shape[1]:
                    cost += chi_squared(histograms[a], histograms[b])
                smaller = a if shares[a] < shares[b] else b
                cost = cost * scales[smaller] + size_weight * (shares[a] + shares[b])
                cost -= SMALL_FIRST * (shares[smaller] < small)
            if cost == costs[edge]:
                continue
            costs[edge] = cost
            slot = (edge_count + edge) >> 1
            while slot:
                left, right = winners[2 * slot], winners[2 * slot + 1]
                winner = right if costs[right] < costs[left] else left
                if winner == winners[slot] and winner != edge:
                    break
                winners[slot] = winner
                slot >>= 1

        best = winners[1]
        a, b = ends[best, 0], ends[best, 1]
        children[step, 0], children[step, 1] = regions[a], regions[b]
        merge_costs[step], regions[a] = costs[best], count + step
        part = np.float32(shares[b] / (shares[a] + shares[b]))
        for k in range(histograms.shape[1]):
            histograms[a, k] += part * (histograms[b, k] - histograms[a, k])
        shares[a] += shares[b]
        scales[a] = shares[a] ** size_power

        # Node a takes over b's edges; two edges to one neighbour become one.
        lengths[best], stale[0], stale_count, head = 0, best, 1, -1
        for node in (a, b):
            half = heads[node]
            while half >= 0:
                edge, end, after = half >> 1, half & 1, following[half]
                if lengths[edge]:
                    stale[stale_count] = edge
                    stale_count += 1
                    twin = edge_to[ends[edge, 1 - end]]
                    if twin >= 0:
                        lengths[twin] += lengths[edge]
                        strengths[twin] += strengths[edge]
                        lengths[edge] = 0
                    else:
                        edge_to[ends[edge, 1 - end]], ends[edge, end] = edge, a
                        following[half], head = head, half
                half = after
        heads[a] = head
    return children, merge_costs


@kernel
def _region_bits(children: np.ndarray) -> np.ndarray:
    count = len(children) + 1
    bits = np.zeros((2 * count - 1, (count + 7) // 8), np.uint8)
    for node in range(count):
        bits[node, node >> 3] = 1 << (node & 7)
    for step in range(count - 1):
        left, right = children[step, 0], children[step, 1]
        for column in range(bits.shape[1]):
            bits[count + step, column] = bits[left, column] | bits[right, column]
    return bits


@kernel
def _level(children: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    count = len(children) + 1
    groups = np.full(count + steps, -1, np.int32)
    regions = np.empty(count - steps, np.int32)
    found = 0
    for region in range(count + steps - 1, -1, -1):
        if groups[region] < 0:
            groups[region], regions[found] = found, region
            found += 1
        if region >= count:
            for child in children[region - count]:
                groups[child] = groups[region]
    return groups[:count], regions
