"""Conversion between the two frames of a photo: its pixels as stored, and upright as shown."""

import numpy as np

from regionmill.regions.exif import TURNS

_UNDONE_BY = {6: 8, 8: 6}  # the quarter turns; each other orientation undoes itself


def turn_between(exif: int, source: str, target: str) -> int:
    """The turn, as an EXIF orientation, that leads from the frame `source` to `target`."""
    if source == target:
        return 1
    return exif if target == "upright" else _UNDONE_BY.get(exif, exif)


def turn_boxes(
    size: tuple[int, int], boxes: np.ndarray, exif: int
) -> tuple[tuple[int, int], np.ndarray]:
    """An image's (H, W) and its half-open `boxes` (n, 4), after the turn `exif`."""
    transpose, flip_rows, flip_cols = TURNS[exif]
    height, width = size
    x0, y0, x1, y1 = boxes.T
    if transpose:
        height, width = width, height
        x0, y0, x1, y1 = y0, x0, y1, x1
    if flip_rows:
        y0, y1 = height - y1, height - y0
    if flip_cols:
        x0, x1 = width - x1, width - x0
    turned = np.column_stack([x0, y0, x1, y1]).astype(boxes.dtype)
    turned[x0 == x1] = 0  # an empty mask's box is zeros in every frame
    return (height, width), turned
