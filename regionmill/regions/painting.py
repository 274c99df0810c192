"""Tint, outline and number regions on a picture that has the size of their label map."""

import io
import math

import cv2
import numpy as np
from PIL import Image

from regionmill.regions import memory
from regionmill.regions.bits import bounds, sums
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.raster import masks

Colour = tuple[int, int, int]
Box = tuple[int, int, int, int]  # x0, y0, x1, y1

_GAP = 4  # pixels between tiles
_COLOURS = (
    (255, 59, 48),
    (10, 132, 255),
    (255, 214, 10),
    (48, 209, 88),
    (191, 90, 242),
    (255, 149, 0),
    (100, 230, 255),
    (255, 110, 180),
    (180, 240, 60),
    (0, 199, 170),
)


def overlay(picture: np.ndarray, label_map: LabelMap, bits: np.ndarray, boxes: bool) -> np.ndarray:
    """Return `picture` (H, W, 3) with each row of `bits` tinted, outlined and numbered."""
    tint = picture.copy()
    largest_first = np.argsort(-sums(bits, label_map.areas), kind="stable")
    for rank in largest_first.tolist():  # small ones stay visible
        tint[_mask(label_map, bits, rank)] = _colour(rank)
    canvas = cv2.addWeighted(picture, 0.65, tint, 0.35, 0)

    corners = bounds(bits, label_map.boxes).tolist()
    anchors = {}
    for rank in reversed(range(len(bits))):  # the best on top
        mask = _mask(label_map, bits, rank)
        anchors[rank] = _outline(canvas, mask, corners[rank], _colour(rank), boxes)
    taken: list[Box] = []
    for rank in range(len(bits)):
        _tag(canvas, str(rank), anchors[rank], _colour(rank), taken)
    return canvas


def tiles(picture: np.ndarray, label_map: LabelMap, bits: np.ndarray, boxes: bool) -> np.ndarray:
    """Return a sheet with a copy of `picture` for each row of `bits`, dimmed outside the region."""
    height, width = (side + _GAP for side in label_map.size)
    columns = max(min(len(bits), max(5, math.isqrt(len(bits)))), 1)
    rows = max(math.ceil(len(bits) / columns), 1)
    shape = rows * height + _GAP, columns * width + _GAP, 3
    memory.require(math.prod(shape), f"{len(bits):,} tiles", "Draw fewer, as in `proposals[:100]`")
    sheet = np.full(shape, 255, np.uint8)
    for rank, corners in enumerate(bounds(bits, label_map.boxes).tolist()):
        mask = _mask(label_map, bits, rank)
        tile = np.where(mask[:, :, None], picture, picture // 4)
        _outline(tile, mask, corners, _colour(rank), boxes)
        _tag(tile, str(rank), (0, 0), _colour(rank), [])
        top, left = rank // columns * height, rank % columns * width
        sheet[top + _GAP : top + height, left + _GAP : left + width] = tile
    return sheet


def superpixel_edges(label_map: LabelMap) -> np.ndarray:
    """A pale picture of the superpixels' edges, to stand in for an image that is not at hand."""
    edges = cv2.morphologyEx(label_map.pixels(), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    grey = np.where(edges > 0, 205, 245).astype(np.uint8)
    return np.dstack([grey] * 3)


def trace(canvas: np.ndarray, mask: np.ndarray, colour: Colour, thickness: int) -> None:
    """Draw a mask's outlines, those of its holes too."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(canvas, contours, -1, colour, thickness)


def encode(picture: np.ndarray, file_format: str) -> bytes:
    """The bytes of a "PNG" or "JPEG" file of the picture."""
    file = io.BytesIO()
    Image.fromarray(picture).save(file, file_format, quality=82)
    return file.getvalue()


def _mask(label_map: LabelMap, bits: np.ndarray, rank: int) -> np.ndarray:
    return masks(label_map, bits[rank : rank + 1])[0]


def _colour(rank: int) -> Colour:
    return _COLOURS[rank % len(_COLOURS)]


def _outline(
    canvas: np.ndarray, mask: np.ndarray, corners: list[int], colour: Colour, with_box: bool
) -> tuple[int, int]:
    """Draw one region's outline. Returns a point on it, near its top, for its number."""
    thickness = 1 + max(canvas.shape) // 400
    trace(canvas, mask, colour, thickness)
    x0, y0, x1, y1 = corners
    if with_box:
        cv2.rectangle(canvas, (x0, y0), (x1 - 1, y1 - 1), colour, thickness)
        return x0, y0
    return int(mask[y0].argmax()), y0


def _tag(
    canvas: np.ndarray,
    text: str,
    anchor: tuple[int, int],
    colour: Colour,
    taken: list[Box],
) -> None:
    """Write a number at the anchor, or below it where earlier numbers are in the way."""
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, max(0.45, max(canvas.shape) / 1400)
    (width, height), _ = cv2.getTextSize(text, font, scale, 1)
    width, height = width + 6, height + 6
    x = max(min(anchor[0], canvas.shape[1] - width), 0)
    y = max(min(anchor[1], canvas.shape[0] - height), 0)
    while any(_overlap((x, y, x + width, y + height), other) for other in taken):
        y += height
    taken.append((x, y, x + width, y + height))
    cv2.rectangle(canvas, (x, y), (x + width - 1, y + height - 1), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x + 3, y + height - 4), font, scale, (0, 0, 0), 1, cv2.LINE_AA)


def _overlap(first: Box, second: Box) -> bool:
    x0, y0, x1, y1 = first
    left, top, right, bottom = second
    return x0 < right and left < x1 and y0 < bottom and top < y1
