"""The overlapping windows in which a large image is searched, at several scales."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from regionmill.tasks.recipe import Size, working_size

MAX_SIDE = 460  # of a window, which is then about as large as the images that the networks saw
OVERLAP = 80
WHOLE_UP_TO = 1.3  # times the default working size: up to there, an image is one window


class Span(NamedTuple):
    """A window's extent on one axis. The cores of a level's windows tile it without overlap."""

    start: int
    stop: int
    core_start: int
    core_stop: int

    @property
    def core(self) -> slice:
        return slice(self.core_start, self.core_stop)

    @property
    def core_in_window(self) -> slice:
        return slice(self.core_start - self.start, self.core_stop - self.start)

    def places(self, full_length: int, level_length: int) -> np.ndarray:
        """Return where in the window each pixel of the full-size axis lies; some lie outside."""
        doubled_centres = 2 * np.arange(full_length) + 1
        return doubled_centres * level_length // (2 * full_length) - self.start

    def owns(self, low: np.ndarray, high: np.ndarray, level_length: int) -> np.ndarray:
        """Tell which intervals, in the window's pixels, are centred in the core and not cut."""
        low, high = low + self.start, high + self.start
        starts_inside = (low > self.start) | (self.start == 0)
        stops_inside = (high < self.stop) | (self.stop == level_length)
        middle = (low + high) / 2
        is_centred = (middle >= self.core_start) & (middle < self.core_stop)
        return starts_inside & stops_inside & is_centred


class Window(NamedTuple):
    """A part of the image resized to `level`."""

    level: Size
    rows: Span
    cols: Span

    @property
    def area(self) -> int:
        return (self.rows.stop - self.rows.start) * (self.cols.stop - self.cols.start)

    def crop(self, image: np.ndarray) -> np.ndarray:
        rows, cols = self.rows, self.cols
        return np.ascontiguousarray(image[rows.start : rows.stop, cols.start : cols.stop])

    def owns(self, boxes: np.ndarray) -> np.ndarray:
        """Tell which of the window's (n, 4) boxes are centred in its core and not cut by its edge.

        Another window holds the others whole, or a coarser level does.
        """
        height, width = self.level
        x0, y0, x1, y1 = boxes.T
        return self.cols.owns(x0, x1, width) & self.rows.owns(y0, y1, height)


def scale_over_default(size: Size) -> float:
    """Return how many times larger an image is than the default resolution would leave it."""
    return max(size) / max(working_size(size))


def levels(size: Size) -> list[list[Window]]:
    """Return the windows at full size, at half, at a quarter..., and last the whole as one."""
    whole = working_size(size)
    found = []
    while scale_over_default(size) > WHOLE_UP_TO:
        grid = product(_spans(size[0]), _spans(size[1]))
        found.append([Window(size, rows, cols) for rows, cols in grid])
        size = max(size[0] // 2, 1), max(size[1] // 2, 1)
    rows, cols = (Span(0, side, 0, side) for side in whole)
    return [*found, [Window(whole, rows, cols)]]


def _spans(length: int) -> list[Span]:
    """Cover an axis with the fewest equal windows."""
    count = max(math.ceil((length - OVERLAP) / (MAX_SIDE - OVERLAP)), 1)
    starts = [index * (length - OVERLAP) // count for index in range(count)]
    stops = [start + OVERLAP for start in starts[1:]] + [length]
    seams = [0] + [start + OVERLAP // 2 for start in starts[1:]] + [length]
    return [Span(*ends) for ends in zip(starts, stops, seams, seams[1:], strict=False)]
