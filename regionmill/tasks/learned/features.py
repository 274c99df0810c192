"""What the graph network is told about each superpixel and each boundary."""

from dataclasses import dataclass

import cv2
import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import Adjacency, adjacency, histograms, neighbour_lists, pool
from regionmill.tasks.learned.contours import Oversegmentation
from regionmill.tasks.learned.pooling import along_edges, sample_grid, survey
from regionmill.tasks.merging import merge

NEIGHBOURS = 8
CONTEXT_LEVELS = (240, 60, 15)
_COLOUR_STEPS = ([15, 30, 45, 62, 80], [-12, -3, 4, 14], [-14, -3, 7, 22])  # of L, a and b


@dataclass(frozen=True)
class Scene:
    """An image as a graph of n superpixels and e boundaries. Arrays are float32, or indices.

    centres, spreads: (n, 2) mean and variance of x and y, in `unit`s.
    boxes: (n, 4) in pixels. looks: (n, d) arrays, in each of which near means alike.
    nodes, edges: the remaining features; `edges[:, :2]` are the mean contour probabilities.
    neighbours, via, contact: (n, NEIGHBOURS) nodes, edges, and their shares of the outline.
    groups: (levels, n), each node's region at CONTEXT_LEVELS of a first hierarchy.
    """

    labels: np.ndarray
    graph: Adjacency
    centres: np.ndarray
    spreads: np.ndarray
    boxes: np.ndarray
    looks: tuple[np.ndarray, ...]
    nodes: np.ndarray
    edges: np.ndarray
    neighbours: np.ndarray
    via: np.ndarray
    contact: np.ndarray
    groups: np.ndarray

    @property
    def unit(self) -> np.float32:
        """The side of a square with the image's area, in pixels."""
        return np.float32(self.labels.size**0.5)

    @property
    def shares(self) -> np.ndarray:
        return self.graph.areas / np.float32(self.labels.size)


def features(parts: Oversegmentation, patch_grids: list[np.ndarray]) -> Scene:
    """Describe the superpixels. The constants only bring each feature to about unit size."""
    labels, graph, along, groups = _first_hierarchy(parts)
    count, areas, unit = len(graph), graph.areas[:, None], np.float32(labels.size**0.5)
    moments, boxes, points = survey(labels, parts.lab, graph.areas)
    means, variances = moments[:, :5], np.maximum(moments[:, 5:] - moments[:, :5] ** 2, 0)
    lab, lab_deviation = means[:, 2:], np.sqrt(variances[:, 2:])
    extent = np.array(labels.shape[::-1], np.float32)
    centres, spreads = (means[:, :2] - extent / 2) / unit, (variances[:, :2] + 1 / 12) / unit**2

    colours = histograms(labels, _colour_words(parts.lab), count, 150) / areas
    grids = map(np.ascontiguousarray, (parts.features, *patch_grids))
    learned, *patches = (sample_grid(grid, points / extent) for grid in grids)
    looks = np.sqrt(colours), learned / 4, *(_unit_length(patch) for patch in patches)

    first, second = graph.edges.T
    outline = np.c_[graph.lengths, along[:, :2] * graph.lengths[:, None]]
    outline = pool(first, outline, count) + pool(second, outline, count)
    border = graph.border.sum(axis=1)
    perimeter = outline[:, 0] + border
    nodes = np.column_stack([
        (lab - (50, 0, 0)) / 25,
        np.log1p(lab_deviation),
        np.log(perimeter**2 / graph.areas) - 4,
        4 * outline[:, 1:] / perimeter[:, None],
        np.log(spreads) / 2 + 4,
        *(colours @ np.log(_mixture(colours, of) + 1e-3) / 2 + 1 for of in (graph.areas, border)),
        *(placement(graph, centres, level)[level] for level in (np.arange(count), *groups)),
    ])  # fmt: skip
    edges = np.column_stack([
        along[:, :2],
        np.log(along[:, :2] + 0.01) + 2,
        np.log1p(along[:, 2]),
        np.log(graph.lengths) - 2,
        3 * graph.lengths / np.minimum(perimeter[first], perimeter[second]),
        np.log1p(np.abs(lab[first] - lab[second])) - 1,
        *(2 * _distances(graph.edges, look) for look in looks),
        (groups[:, first] != groups[:, second]).T,
    ])  # fmt: skip
    neighbours, via, contact = _closest(*neighbour_lists(graph.edges, count), graph.lengths)
    return Scene(
        labels, graph, centres, spreads, boxes, looks, nodes.astype(np.float32),
        edges.astype(np.float32), neighbours, via, contact, groups.astype(np.int64),
    )  # fmt: skip


def _first_hierarchy(
    parts: Oversegmentation,
) -> tuple[np.ndarray, Adjacency, np.ndarray, np.ndarray]:
    """The labels, their graph, the mean evidence along its edges, and the context groups."""
    graph, cracks = adjacency(parts.labels)
    along = along_edges(cracks.pixels, cracks.edges, len(graph.edges), parts.contours, parts.lab)
    along /= graph.lengths[:, None]
    hierarchy = merge(graph, boundaries=along[:, :2].mean(axis=1), size_power=0.25)
    groups = np.stack([hierarchy.level(level)[0] for level in CONTEXT_LEVELS])
    # Numbered along the hierarchy, a region is a few runs of bits: quick to sum, small to store.
    order = np.lexsort(groups)
    numbers = np.argsort(order).astype(np.int32)
    return numbers.take(parts.labels), graph.coarsened(numbers)[0], along, groups[:, order]


def placement(graph: Adjacency, centres: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's size, position, and contact with the top, the bottom and the sides."""
    sides = graph.border[:, 2:].sum(axis=1)
    table = np.column_stack(
        [graph.areas, centres * graph.areas[:, None], graph.border[:, :2], sides]
    )
    totals = pool(groups, table, int(groups.max()) + 1)
    areas = totals[:, :1]
    size = np.log(areas / areas.sum()) / 2 + 3
    return np.hstack([size, 3 * totals[:, 1:3] / areas, np.tanh(totals[:, 3:] / np.sqrt(areas))])


def _mixture(histograms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ histograms / weights.sum()


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + np.float32(1e-6))[:, None]


def _colour_words(lab: np.ndarray) -> np.ndarray:
    words = np.zeros(lab.shape[1:], np.uint8)
    for plane, steps in zip(lab, _COLOUR_STEPS, strict=True):
        bins = np.digitize(np.arange(256) - 128, steps).astype(np.uint8)
        words = words * np.uint8(len(steps) + 1) + cv2.LUT(
            cv2.convertScaleAbs(plane, beta=128), bins
        )
    return words


@kernel(fastmath=True)
def _distances(edges: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    distances = np.empty(len(edges), np.float32)
    for edge in range(len(edges)):
        first, second, total = vectors[edges[edge, 0]], vectors[edges[edge, 1]], np.float32(0)
        for k in range(len(first)):
            total += (first[k] - second[k]) ** 2
        distances[edge] = np.sqrt(total)
    return distances


@kernel
def _closest(
    starts: np.ndarray, nodes: np.ndarray, edges: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's NEIGHBOURS longest boundaries, padded with ones of no length."""
    shape = len(starts) - 1, NEIGHBOURS
    neighbours, via = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    contact = np.zeros(shape, np.float32)
    for node in range(shape[0]):
        total = np.float32(0)
        for slot in range(starts[node], starts[node + 1]):
            length, least = lengths[edges[slot]], 0
            total += length
            for k in range(NEIGHBOURS):
                least = k if contact[node, k] < contact[node, least] else least
            if length > contact[node, least]:
                neighbours[node, least], via[node, least] = nodes[slot], edges[slot]
                contact[node, least] = length
        for k in range(NEIGHBOURS):
            contact[node, k] /= max(total, 1)
    return neighbours, via, contact
