"""A map of superpixels, kept at the working size and stretched over the image's own pixels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regionmill.jit import kernel
from regionmill.regions.exif import TURNS


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Cell (r, c) of `cells` labels the pixels `y_edges[r]:y_edges[r + 1]`, and likewise in x.

    `cells` is uint16 and C-contiguous; edges are int64 and rise strictly from 0. `count` is the
    number of superpixels, some of which may own no cell after a crop.
    """

    cells: np.ndarray
    y_edges: np.ndarray
    x_edges: np.ndarray
    count: int

    @classmethod
    def stretched(
        cls, cells: np.ndarray, size: tuple[int, int], count: int | None = None
    ) -> "LabelMap":
        """Spread `cells` evenly over an image of `size` (H, W), which is at least as large."""
        cells = np.ascontiguousarray(cells, dtype=np.uint16)
        (rows, cols), (height, width) = cells.shape, size
        y_edges = np.arange(0, (rows + 1) * height, height, dtype=np.int64) // rows
        x_edges = np.arange(0, (cols + 1) * width, width, dtype=np.int64) // cols
        if count is None:
            count = int(cells.max()) + 1
        return cls(cells, y_edges, x_edges, count)

    @property
    def size(self) -> tuple[int, int]:
        return int(self.y_edges[-1]), int(self.x_edges[-1])

    @property
    def areas(self) -> np.ndarray:
        """Pixels in each superpixel, int64."""
        areas, _ = self._extents
        return areas

    @property
    def boxes(self) -> np.ndarray:
        """Each superpixel's x0, y0, x1, y1, int32. One without pixels has W, H, 0, 0."""
        _, boxes = self._extents
        return boxes

    @cached_property
    def _extents(self) -> tuple[np.ndarray, np.ndarray]:
        return _measure(self.cells, self.y_edges, self.x_edges, self.count)

    def paint(self, values: np.ndarray) -> np.ndarray:
        """Give each pixel its superpixel's value: (..., count) to (..., H, W)."""
        painted = np.take(values, self.cells, axis=-1)
        if self.cells.shape == self.size:
            return painted
        painted = np.repeat(painted, np.diff(self.x_edges), axis=-1)
        return np.repeat(painted, np.diff(self.y_edges), axis=-2)

    def pixels(self) -> np.ndarray:
        """The label of every pixel, uint16 (H, W)."""
        return self.paint(np.arange(self.count, dtype=np.uint16))

    def within(self, box: np.ndarray) -> "LabelMap":
        """The part inside `box` (x0, y0, x1, y1), which lies on cell edges, as masks' boxes do."""
        left, right = np.searchsorted(self.x_edges, box[0::2])
        top, bottom = np.searchsorted(self.y_edges, box[1::2])
        cells = np.ascontiguousarray(self.cells[top:bottom, left:right])
        y_edges = self.y_edges[top : bottom + 1] - self.y_edges[top]
        x_edges = self.x_edges[left : right + 1] - self.x_edges[left]
        return LabelMap(cells, y_edges, x_edges, self.count)

    def resized(self, side: int) -> "LabelMap":
        """The map of the picture resized so that its longer side is `side`."""
        height, width = self.size
        scale = side / max(height, width)
        rows = pixel_centres(0, height, max(round(height * scale), 1))
        cols = pixel_centres(0, width, max(round(width * scale), 1))
        return self.resampled(rows, cols)

    def resampled(self, rows: np.ndarray, cols: np.ndarray) -> "LabelMap":
        """The map of the picture `image[rows][:, cols]`."""
        rows = np.ascontiguousarray(rows, np.int64)
        cols = np.ascontiguousarray(cols, np.int64)
        cells, y_edges, x_edges = _sample(self.cells, self.y_edges, self.x_edges, rows, cols)
        return LabelMap(cells, y_edges, x_edges, self.count)

    def turned(self, exif: int) -> "LabelMap":
        """The map of the picture after a viewer applies EXIF orientation `exif` (1 to 8)."""
        transpose, flip_rows, flip_cols = TURNS[exif]
        cells, y_edges, x_edges = self.cells, self.y_edges, self.x_edges
        if transpose:
            cells, y_edges, x_edges = cells.T, x_edges, y_edges
        if flip_rows:
            cells, y_edges = cells[::-1], y_edges[-1] - y_edges[::-1]
        if flip_cols:
            cells, x_edges = cells[:, ::-1], x_edges[-1] - x_edges[::-1]
        return LabelMap(np.ascontiguousarray(cells), y_edges, x_edges, self.count)


def pixel_centres(start: int, stop: int, count: int) -> np.ndarray:
    """The source pixel under the centre of each of `count` pixels that span `start:stop`."""
    return start + np.arange(1, 2 * count, 2) * (stop - start) // (2 * count)


@kernel
def _sample(
    cells: np.ndarray, y_edges: np.ndarray, x_edges: np.ndarray, rows: np.ndarray, cols: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the labels of the pixels `rows` by `cols`, and edges that make each cell a pixel."""
    cell_rows, cell_cols = _cells_under(y_edges, rows), _cells_under(x_edges, cols)
    out = np.empty((len(rows), len(cols)), np.uint16)
    for y in range(len(rows)):
        source, target = cells[cell_rows[y]], out[y]
        for x in range(len(cols)):
            target[x] = source[cell_cols[x]]
    return out, np.arange(len(rows) + 1), np.arange(len(cols) + 1)


@kernel
def _cells_under(edges: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the cell that holds each pixel. Each search starts from the previous pixel's cell."""
    found = np.empty(len(pixels), np.uint32)
    cell = 0
    for index, pixel in enumerate(pixels):
        if not 0 <= pixel < edges[-1]:
            raise IndexError("a pixel lies outside the label map")
        while pixel >= edges[cell + 1]:
            cell += 1
        while pixel < edges[cell]:
            cell -= 1
        found[index] = cell
    return found


@kernel
def _measure(
    cells: np.ndarray, y_edges: np.ndarray, x_edges: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each superpixel's area and box, from the runs of equal labels in each row."""
    areas = np.zeros(count, np.int64)
    boxes = np.zeros((count, 4), np.int32)
    for label in range(count):
        boxes[label, 0], boxes[label, 1] = x_edges[-1], y_edges[-1]
    height, width = cells.shape
    stops = np.empty(width, np.uint32)
    for row in range(height):
        # Finding the runs first takes no branch, and unsigned indices need no wrap-around check.
        line, runs = cells[row], np.uint64(0)
        for x in range(width - 1):
            stops[runs] = x + 1
            runs += np.uint64(line[x] != line[x + 1])
        stops[runs] = width
        start, top, bottom = np.uint32(0), y_edges[row], y_edges[row + 1]
        for run in range(runs + np.uint64(1)):
            label, left, right = line[start], x_edges[start], x_edges[stops[run]]
            areas[label] += (right - left) * (bottom - top)
            boxes[label, 0] = min(boxes[label, 0], left)
            boxes[label, 1] = min(boxes[label, 1], top)
            boxes[label, 2] = max(boxes[label, 2], right)
            boxes[label, 3] = bottom
            start = stops[run]
    return areas, boxes
