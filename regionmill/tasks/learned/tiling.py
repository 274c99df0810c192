"""The overlapping windows in which a large image is searched, at several scales."""

import math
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
        owned = np.ones(len(boxes), bool)
        for axis, (span, length) in enumerate(
            [(self.cols, self.level[1]), (self.rows, self.level[0])]
        ):
            low, high = boxes[:, axis] + span.start, boxes[:, axis + 2] + span.start
            owned &= (low > span.start) | (span.start == 0)
            owned &= (high < span.stop) | (span.stop == length)
            owned &= (low + high >= 2 * span.core_start) & (low + high < 2 * span.core_stop)
        return owned


def scale_over_default(size: Size) -> float:
    """Return how many times larger an image is than the default resolution would leave it."""
    return max(size) / max(working_size(size))


def levels(size: Size) -> list[list[Window]]:
    """Return the windows of the image, of its halves in turn, and last the whole as one window."""
    whole = working_size(size)
    found = []
    while scale_over_default(size) > WHOLE_UP_TO:
        found.append(
            [Window(size, rows, cols) for rows in _spans(size[0]) for cols in _spans(size[1])]
        )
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
