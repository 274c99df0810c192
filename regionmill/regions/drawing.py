"""Pictures of proposals: all on one image, or each on a tile of its own."""

from __future__ import annotations

import io
import math

import cv2
import numpy as np
from PIL import Image

from regionmill.regions.proposals import Proposals

Colour = tuple[int, int, int]

NOTEBOOK_COUNT = 10
_MIN_SIDE, _MAX_SIDE, _TILE_SIDE, _GAP = 400, 1600, 320, 4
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


def overlay(pixels: np.ndarray, proposals: Proposals, *, boxes: bool = False) -> np.ndarray:
    """The image with each proposal tinted, outlined and numbered from 0; RGB uint8."""
    side = min(max(*proposals.size, _MIN_SIDE), _MAX_SIDE)
    picture, shown = fitted(pixels, proposals, side)
    tint = picture.copy()
    for rank in np.argsort(-shown.areas, kind="stable").tolist():  # small ones stay visible
        tint[shown.mask(rank)] = _colour(rank)
    canvas = cv2.addWeighted(picture, 0.65, tint, 0.35, 0)
    anchors = [_outline(canvas, shown, rank, boxes) for rank in reversed(range(len(shown)))]
    taken: list[tuple[int, int, int, int]] = []
    for rank, anchor in enumerate(reversed(anchors)):
        _tag(canvas, str(rank), anchor, _colour(rank), taken)
    return canvas


def tiles(pixels: np.ndarray, proposals: Proposals, *, boxes: bool = False) -> np.ndarray:
    """A sheet with a tile for each proposal, in which the rest of the image is dimmed."""
    picture, shown = fitted(pixels, proposals, _TILE_SIDE)
    height, width = (side + _GAP for side in shown.size)
    columns = max(min(len(shown), max(5, math.isqrt(len(shown)))), 1)
    rows = max(math.ceil(len(shown) / columns), 1)
    sheet = np.full((rows * height + _GAP, columns * width + _GAP, 3), 255, np.uint8)
    for rank in range(len(shown)):
        tile = np.where(shown.mask(rank)[:, :, None], picture, picture // 4)
        _outline(tile, shown, rank, boxes)
        _tag(tile, str(rank), (0, 0), _colour(rank), [])
        top, left = rank // columns * height, rank % columns * width
        sheet[top + _GAP : top + height, left + _GAP : left + width] = tile
    return sheet


def overlay_png(proposals: Proposals) -> bytes:
    """For notebooks. Proposals do not keep their image, so superpixels' edges stand in for it."""
    cells = proposals.label_map.cells
    edges = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0
    paper = np.where(edges, 205, 245).astype(np.uint8)
    shown = _resized(proposals[:NOTEBOOK_COUNT], min(max(proposals.size), 512))
    return encode(overlay(np.dstack([paper] * 3), shown), "PNG")


def fitted(pixels: np.ndarray, proposals: Proposals, side: int) -> tuple[np.ndarray, Proposals]:
    """An image and its proposals, resized so that the longer side is `side`."""
    shown = _resized(proposals, side)
    return cv2.resize(pixels, shown.size[::-1], interpolation=cv2.INTER_AREA), shown


def trace(canvas: np.ndarray, mask: np.ndarray, colour: Colour, thickness: int) -> None:
    """Draw a mask's outlines, those of its holes too."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(canvas, contours, -1, colour, thickness)


def encode(picture: np.ndarray, file_format: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, file_format, quality=82)
    return file.getvalue()


def _resized(proposals: Proposals, side: int) -> Proposals:
    def centres(length: int) -> np.ndarray:
        count = max(round(length * side / max(proposals.size)), 1)
        return (2 * np.arange(count) + 1) * length // (2 * count)

    return proposals.resampled(*map(centres, proposals.size))


def _colour(rank: int) -> Colour:
    return _COLOURS[rank % len(_COLOURS)]


def _outline(canvas: np.ndarray, shown: Proposals, rank: int, box: bool) -> tuple[int, int]:
    """Draw one proposal's outline. Returns a point on it, near its top, for its number."""
    mask, thickness = shown.mask(rank), 1 + max(canvas.shape) // 400
    trace(canvas, mask, _colour(rank), thickness)
    x0, y0, x1, y1 = shown.boxes[rank].tolist()
    if box:
        cv2.rectangle(canvas, (x0, y0), (x1 - 1, y1 - 1), _colour(rank), thickness)
    return x0 if box else int(mask[y0].argmax()), y0


def _tag(
    canvas: np.ndarray,
    text: str,
    anchor: tuple[int, int],
    colour: Colour,
    taken: list[tuple[int, int, int, int]],
) -> None:
    """Write a number at the anchor, or below it where earlier numbers are in the way."""
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, max(0.45, max(canvas.shape) / 1400)
    (width, height), _ = cv2.getTextSize(text, font, scale, 1)
    width, height = width + 6, height + 6
    x = max(min(anchor[0], canvas.shape[1] - width), 0)
    y = max(min(anchor[1], canvas.shape[0] - height), 0)
    while any(x < x1 and x0 < x + width and y < y1 and y0 < y + height for x0, y0, x1, y1 in taken):
        y += height
    taken.append((x, y, x + width, y + height))
    cv2.rectangle(canvas, (x, y), (x + width - 1, y + height - 1), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x + 3, y + height - 4), font, scale, (0, 0, 0), 1, cv2.LINE_AA)
