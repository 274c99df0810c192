"""What the graph network is told about each superpixel and each boundary."""

from dataclasses import dataclass

import cv2
import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import Adjacency, adjacency, histograms, neighbour_lists, pool
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.cells import LAYERS, Cells
from regionmill.tasks.learned.detections import Detections, detect
from regionmill.tasks.learned.oversegmentation import ImageMaps, Oversegmentation
from regionmill.tasks.learned.pooling import along_edges, sample_grid, scan_superpixels
from regionmill.tasks.merging import merge
from regionmill.tasks.moments import central_moments, position_moments

NEIGHBOURS = 8
CONTEXT_LEVELS = (240, 60, 15)
_COLOUR_STEPS = ([15, 30, 45, 62, 80], [-12, -3, 4, 14], [-14, -3, 7, 22])  # of L, a and b
_COLOUR_BINS = 6 * 5 * 5

# One layer's columns in `Scene.cells`: the predicted box's centre and log size, in the scene's
# units, and the roots of its two scores.
CELL_CENTRE, CELL_SIZE, CELL_SCORES = slice(0, 2), slice(2, 4), slice(4, 6)
CELL_BOX = slice(0, 4)


@dataclass(frozen=True)
class Scene:
    """An image as a graph of n superpixels and e boundaries. Arrays are float32, or indices."""

    labels: np.ndarray  # (h, w)
    graph: Adjacency
    centres: np.ndarray  # (n, 2): the mean x and y, in `unit`s from the image's centre
    spreads: np.ndarray  # (n, 2): their variances
    boxes: np.ndarray  # (n, 4), in pixels
    descriptors: tuple[np.ndarray, ...]  # (n, d) each: colours first; near means alike
    nodes: np.ndarray  # (n, features)
    edges: np.ndarray  # (e, features), of which the first two are the mean contours
    neighbours: np.ndarray  # (n, NEIGHBOURS): the nodes across a node's longest boundaries
    via: np.ndarray  # (n, NEIGHBOURS): the edges to those
    contact: np.ndarray  # (n, NEIGHBOURS): those edges' shares of the node's outline
    groups: np.ndarray  # (levels, n): each node's region at CONTEXT_LEVELS of a first hierarchy
    cells: np.ndarray  # (n, LAYERS * 6): the boxes and scores predicted there
    detections: Detections

    @property
    def unit(self) -> np.float32:
        """The side of a square with the image's area, in pixels."""
        return np.float32(self.labels.size**0.5)

    @property
    def shares(self) -> np.ndarray:
        return self.graph.areas / np.float32(self.labels.size)


def features(
    parts: Oversegmentation, maps: ImageMaps, patch_grids: list[np.ndarray], budget: Budget
) -> Scene:
    """Describe the superpixels and the boundaries between them."""
    labels, graph, along, groups = _first_hierarchy(parts, maps.contours)
    count = len(graph)
    unit = np.float32(labels.size**0.5)
    extent = np.array(labels.shape[::-1], np.float32)

    x, y, xx, _, yy = central_moments(position_moments(labels, count))
    positions = np.stack([x, y], axis=1, dtype=np.float32)
    centres = (positions - extent / 2) / unit
    spreads = (np.stack([xx, yy], axis=1, dtype=np.float32) + 1 / 12) / unit**2
    colour_sums, boxes, points = scan_superpixels(labels, parts.lab, graph.areas)
    lab, lab_squares = np.split((colour_sums / graph.areas[:, None]).astype(np.float32), 2, axis=1)
    colours = histograms(labels, _colour_words(parts.lab), count, _COLOUR_BINS)
    colours /= graph.areas[:, None]

    def pooled(grid: np.ndarray) -> np.ndarray:
        return sample_grid(np.ascontiguousarray(grid), points / extent)

    learned = [pooled(grid) for grid in maps.grids]
    descriptors = (
        np.sqrt(colours),
        *(vectors / 4 for vectors in learned),
        *(_unit_length(pooled(grid)) for grid in patch_grids),
    )
    if maps.cells is None:
        cells = np.zeros((count, LAYERS * 6), np.float32)
        detections = Detections.none(count)
    else:
        cells = pooled(_cell_grid(maps.cells, extent, unit))
        detections = detect(maps.cells, learned[-1], positions, budget.detections)

    contours, colour_steps = along[:, :2], along[:, 2]
    first, second = graph.edges.T
    per_edge = np.c_[graph.lengths, contours * graph.lengths[:, None]]
    around = pool(first, per_edge, count) + pool(second, per_edge, count)
    border = graph.border.sum(axis=1)
    perimeter = around[:, 0] + border
    # The constants below only bring each feature to about unit size.
    node_columns = [
        (lab - (50, 0, 0)) / 25,
        np.log1p(np.sqrt(np.maximum(lab_squares - lab**2, 0))),  # the colour's deviation
        np.log(perimeter**2 / graph.areas) - 4,
        4 * around[:, 1:] / perimeter[:, None],  # the mean contours around it
        np.log(spreads) / 2 + 4,
        _colour_likelihood(colours, graph.areas),  # in the whole image
        _colour_likelihood(colours, border),  # along the image's border
        *(placement(graph, centres, level)[level] for level in (np.arange(count), *groups)),
    ]
    edge_columns = [
        contours,
        np.log(contours + 0.01) + 2,
        np.log1p(colour_steps),
        np.log(graph.lengths) - 2,
        3 * graph.lengths / np.minimum(perimeter[first], perimeter[second]),
        np.log1p(np.abs(lab.take(first, axis=0) - lab.take(second, axis=0))) - 1,
        *(2 * _distances(graph.edges, vectors) for vectors in descriptors),
        *(level[first] != level[second] for level in groups),
    ]
    neighbours, via, contact = _closest(*neighbour_lists(graph.edges, count), graph.lengths)
    return Scene(
        labels=labels,
        graph=graph,
        centres=centres,
        spreads=spreads,
        boxes=boxes,
        descriptors=descriptors,
        nodes=np.column_stack(node_columns).astype(np.float32),
        edges=np.column_stack(edge_columns).astype(np.float32),
        neighbours=neighbours,
        via=via,
        contact=contact,
        groups=groups.astype(np.int64),
        cells=cells,
        detections=detections,
    )


def _first_hierarchy(
    parts: Oversegmentation, contours: np.ndarray
) -> tuple[np.ndarray, Adjacency, np.ndarray, np.ndarray]:
    """Merge the superpixels by the contours alone, and renumber them along that hierarchy.

    Returns the labels (h, w); their graph; the means (e, 3) along its edges of the two contours and
    of the step in colour; and each node's group (levels, n) at CONTEXT_LEVELS.
    """
    graph, cracks = adjacency(parts.labels)
    along = along_edges(cracks.pixels, cracks.edges, len(graph.edges), contours, parts.lab)
    along /= graph.lengths[:, None]
    hierarchy = merge(graph, boundaries=along[:, :2].mean(axis=1), size_power=0.25)
    groups = np.stack([hierarchy.level(level)[0] for level in CONTEXT_LEVELS])
    # Numbered along the hierarchy, a region is a few runs of bits: quick to sum, small to store.
    order = np.lexsort(groups)
    numbers = np.argsort(order).astype(np.int32)
    return numbers.take(parts.labels), graph.coarsened(numbers)[0], along, groups[:, order]


def _cell_grid(cells: Cells, extent: np.ndarray, unit: np.float32) -> np.ndarray:
    """Return the columns of `Scene.cells` for each cell, (rows, cols, LAYERS * 6)."""
    shape = *cells.sizes.shape[:2], -1
    grid = np.empty((*cells.sizes.shape[:3], 6), np.float32)
    for axis in range(2):  # NumPy is slow to broadcast over so short a last axis
        grid[..., axis] = (cells.centres[..., axis] - extent[axis] / 2) / unit
        grid[..., 2 + axis] = np.log(cells.sizes[..., axis] / unit)
        grid[..., 4 + axis] = np.sqrt(cells.scores[..., axis])
    return grid.reshape(shape)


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


def _colour_likelihood(colours: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How well each node's colours fit the mixture of all nodes' colours under `weights`."""
    mixture = weights @ colours / weights.sum()
    return colours @ np.log(mixture + 1e-3) / 2 + 1


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + np.float32(1e-6))[:, None]


def _colour_words(lab: np.ndarray) -> np.ndarray:
    """Return each pixel's colour bin, uint8 (h, w)."""
    words = np.zeros(lab.shape[1:], np.uint8)
    for plane, steps in zip(lab, _COLOUR_STEPS, strict=True):
        bins = np.digitize(np.arange(256) - 128, steps).astype(np.uint8)
        plane_bins = cv2.LUT(cv2.convertScaleAbs(plane, beta=128), bins)
        words = words * np.uint8(len(steps) + 1) + plane_bins
    return words


@kernel(fastmath=True)
def _distances(edges: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance between the (n, d) `vectors` at each edge's two ends."""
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
