"""The graph of touching superpixels, and pooling of pixel values over its nodes and edges."""

from dataclasses import dataclass

import numpy as np

from regionmill.jit import kernel


@dataclass(frozen=True)
class Adjacency:
    """areas: (n,) pixels in each node.
    edges: int32 (e, 2), lower node first. lengths: (e,) pixel sides along each.
    border: (n, 4) pixel sides on the image's top, bottom, left and right.
    All but `edges` are float32.
    """

    areas: np.ndarray
    edges: np.ndarray
    lengths: np.ndarray
    border: np.ndarray

    def __len__(self) -> int:
        return len(self.areas)

    def coarsened(self, groups: np.ndarray) -> tuple["Adjacency", np.ndarray]:
        """The graph in which node i is part of node `groups[i]`.

        Also returns each old edge's new edge, or -1 inside a group, for `pool`.
        """
        count = int(groups.max()) + 1
        edges, edge_numbers = _number_pairs(groups[self.edges].astype(np.int32), count)
        areas, border = pool(groups, self.areas, count), pool(groups, self.border, count)
        lengths = pool(edge_numbers, self.lengths, len(edges))
        return Adjacency(areas, edges, lengths, border), edge_numbers


@dataclass(frozen=True)
class Cracks:
    """Every pair of 4-neighbouring pixels with different labels.

    pixels: int32 (m, 2), flat indices, the left or upper one first. edges: (m,) its graph edge.
    """

    pixels: np.ndarray
    edges: np.ndarray


def adjacency(labels: np.ndarray) -> tuple[Adjacency, Cracks]:
    """The graph of an int32 label map, and where its edges run."""
    count = int(labels.max()) + 1
    pixels, areas = _cracks(labels, count)
    edges, edge_numbers = _number_pairs(labels.ravel().take(pixels), count)
    lengths = np.bincount(edge_numbers, minlength=len(edges)).astype(np.float32)
    sides = labels[0], labels[-1], labels[:, 0], labels[:, -1]
    border = np.stack([np.bincount(side, minlength=count) for side in sides], axis=1)
    return Adjacency(areas, edges, lengths, border.astype(np.float32)), Cracks(pixels, edge_numbers)


def pool(
    groups: np.ndarray, values: np.ndarray, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Float32 weighted sums of `values`, (m,) or (m, c), by group. Group -1 is left out."""
    weights = np.ones(len(groups), np.float32) if weights is None else weights.astype(np.float32)
    table = np.ascontiguousarray(values, np.float32).reshape(len(values), *values.shape[1:] or [1])
    totals = _pool(np.ascontiguousarray(groups, np.int32), table, count, weights)
    return totals.reshape(count, *values.shape[1:])


@kernel
def histograms(labels: np.ndarray, words: np.ndarray, count: int, bins: int) -> np.ndarray:
    """Float32 (count, bins): how often each word occurs under each label. Both maps are (h, w)."""
    totals = np.zeros((count, bins), np.float32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            totals[np.uint32(labels[y, x]), np.uint32(words[y, x])] += np.float32(1)
    return totals


@kernel
def neighbour_lists(edges: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Node i's neighbours are `nodes[starts[i]:starts[i + 1]]`, through the edges in `via`."""
    starts = np.zeros(count + 2, np.uint32)
    for edge in range(len(edges)):
        for end in range(2):
            starts[edges[edge, end] + 2] += 1
    for node in range(count):
        starts[node + 2] += starts[node + 1]
    nodes, via = np.empty(edges.size, np.uint32), np.empty(edges.size, np.uint32)
    for edge in range(len(edges)):
        for end in range(2):
            slot = starts[edges[edge, end] + 1]
            nodes[slot], via[slot] = edges[edge, 1 - end], edge
            starts[edges[edge, end] + 1] += 1
    return starts[:-1], nodes, via


@kernel
def _pool(groups: np.ndarray, values: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    totals = np.zeros((count, values.shape[1]), np.float32)
    for row in range(len(groups)):
        group, weight = groups[row], weights[row]
        if group >= 0:
            for column in range(values.shape[1]):
                totals[group, column] += weight * values[row, column]
    return totals


@kernel
def _cracks(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    height, width = labels.shape
    pixels = np.empty((2 * labels.size + 1, 2), np.int32)
    areas = np.zeros(count, np.float32)
    found = 0
    for y in range(height):
        row, below = labels[y], labels[min(y + 1, height - 1)]
        start = 0
        for x in range(width):
            pixel = y * width + x
            if x + 1 == width or row[x] != row[x + 1]:
                areas[row[x]] += x + 1 - start
                start = x + 1
                pixels[found, 0], pixels[found, 1] = pixel, pixel + 1
                found += x + 1 < width
            pixels[found, 0], pixels[found, 1] = pixel, pixel + width
            found += row[x] != below[x]
    return pixels[:found], areas


@kernel
def _number_pairs(pairs: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct unordered pairs, and each pair's number among them (-1 if its ends match)."""
    latest = np.full(count, -1, np.int32)  # each node heads a linked list of its edges
    earlier = np.empty(len(pairs), np.int32)
    edges = np.empty((len(pairs), 2), np.int32)
    edge_numbers = np.full(len(pairs), -1, np.int32)
    found = 0
    for index in range(len(pairs)):
        low, high = min(pairs[index, 0], pairs[index, 1]), max(pairs[index, 0], pairs[index, 1])
        if low == high:
            continue
        edge = latest[high]
        while edge >= 0 and edges[edge, 0] != low:
            edge = earlier[edge]
        if edge < 0:
            edge = found
            edges[edge, 0], edges[edge, 1] = low, high
            earlier[edge], latest[high] = latest[high], edge
            found += 1
        edge_numbers[index] = edge
    return edges[:found].copy(), edge_numbers
