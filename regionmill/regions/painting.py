"""Tint, outline and number regions on a picture that has the size of their label map."""

import io
import math
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image

from regionmill.regions import memory
from regionmill.regions.bits import bounds, sums
from regionmill.regions.labelmap import LabelMap, pixel_centres
from regionmill.regions.raster import masks

Colour = tuple[int, int, int]
Box = tuple[int, int, int, int]  # x0, y0, x1, y1

_TILE_SIDE = 320
_GAP = 4  # pixels between tiles
_SMALL = 1 / 8  # of the picture's side; a region under that gets a close-up on its tile
_CLOSE_UP = 3  # times the region's extent
_MIN_CLOSE_UP = 1 / 48  # of the picture's side
_MIN_FONT_SCALE = 0.3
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
    corners = bounds(bits, label_map.boxes)
    areas = sums(bits, label_map.areas)
    visible = np.flatnonzero(areas).tolist()  # a speck may vanish when its picture is shrunk

    def cropped_mask(rank: int) -> np.ndarray:
        return masks(label_map.within(corners[rank]), bits[rank : rank + 1])[0]

    tint = picture.copy()
    for rank in sorted(visible, key=lambda rank: -areas[rank]):  # small ones stay visible
        x0, y0, x1, y1 = corners[rank].tolist()
        tint[y0:y1, x0:x1][cropped_mask(rank)] = _colour(rank)
    canvas = cv2.addWeighted(picture, 0.65, tint, 0.35, 0)

    tops = {}
    for rank in reversed(visible):  # the best on top
        tops[rank] = _outline(canvas, cropped_mask(rank), corners[rank].tolist(), rank, boxes)
    taken: list[Box] = []
    for rank in visible:
        _number(canvas, rank, corners[rank].tolist(), tops[rank], taken)
    return canvas


def tiles(picture: np.ndarray, label_map: LabelMap, bits: np.ndarray, boxes: bool) -> np.ndarray:
    """Return a sheet with a tile of `picture` for each row of `bits`, dimmed outside the region."""
    tile_height, tile_width = label_map.resized(_TILE_SIDE).size
    height, width = tile_height + _GAP, tile_width + _GAP
    columns = max(min(len(bits), max(5, math.isqrt(len(bits)))), 1)
    rows = max(math.ceil(len(bits) / columns), 1)
    shape = rows * height + _GAP, columns * width + _GAP, 3
    memory.require(math.prod(shape), f"{len(bits):,} tiles", "Draw fewer, as in `proposals[:100]`")
    sheet = np.full(shape, 255, np.uint8)

    @lru_cache(maxsize=4)  # large regions all show the whole picture
    def resized(window: Box) -> tuple[np.ndarray, LabelMap]:
        x0, y0, x1, y1 = window
        size = tile_width, tile_height
        pixels = cv2.resize(picture[y0:y1, x0:x1], size, interpolation=cv2.INTER_AREA)
        centres = pixel_centres(y0, y1, tile_height), pixel_centres(x0, x1, tile_width)
        return pixels, label_map.resampled(*centres)

    for rank, corners in enumerate(bounds(bits, label_map.boxes).tolist()):
        pixels, shown = resized(_window(corners, label_map.size))
        mask = masks(shown, bits[rank : rank + 1])[0]
        tile = np.where(mask[:, :, None], pixels, pixels // 4)
        if mask.any():
            x0, y0, x1, y1 = bounds(bits[rank : rank + 1], shown.boxes)[0].tolist()
            _outline(tile, mask[y0:y1, x0:x1], (x0, y0, x1, y1), rank, boxes)
        _tag(tile, rank, (0, 0), scale=0.45)
        top, left = rank // columns * height, rank % columns * width
        sheet[top + _GAP : top + height, left + _GAP : left + width] = tile
    return sheet


def superpixel_edges(label_map: LabelMap) -> np.ndarray:
    """A pale picture of the superpixels' edges, to stand in for an image that is not at hand."""
    edges = cv2.morphologyEx(label_map.pixels(), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    grey = np.where(edges > 0, 205, 245).astype(np.uint8)
    return np.dstack([grey] * 3)


def trace(
    canvas: np.ndarray,
    mask: np.ndarray,
    colour: Colour,
    thickness: int,
    origin: tuple[int, int] = (0, 0),
) -> None:
    """Draw the outlines of a mask whose top left is at the x and y `origin`, its holes' too."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(canvas, contours, -1, colour, thickness, offset=origin)


def encode(picture: np.ndarray, file_format: str) -> bytes:
    """The bytes of a "PNG" or "JPEG" file of the picture."""
    file = io.BytesIO()
    Image.fromarray(picture).save(file, file_format, quality=82)
    return file.getvalue()


def _colour(rank: int) -> Colour:
    return _COLOURS[rank % len(_COLOURS)]


def _window(box: Box, size: tuple[int, int]) -> Box:
    """Return the part of the picture that a region's tile shows: all of it, unless it is small."""
    x0, y0, x1, y1 = box
    height, width = size
    share = max((x1 - x0) / width, (y1 - y0) / height)
    if not 0 < share < _SMALL:
        return 0, 0, width, height
    share = max(_CLOSE_UP * share, _MIN_CLOSE_UP)
    across, down = math.ceil(share * width), math.ceil(share * height)
    left = min(max((x0 + x1 - across) // 2, 0), width - across)
    top = min(max((y0 + y1 - down) // 2, 0), height - down)
    return left, top, left + across, top + down


def _outline(canvas: np.ndarray, mask: np.ndarray, box: Box, rank: int, with_box: bool) -> int:
    """Outline a mask that is cropped to `box`. Return the x at which its top is."""
    x0, y0, x1, y1 = box
    thickness = 1 + min(max(canvas.shape) // 400, max(mask.shape) // 100)
    trace(canvas, mask, _colour(rank), thickness, origin=(x0, y0))
    if with_box:
        cv2.rectangle(canvas, (x0, y0), (x1 - 1, y1 - 1), _colour(rank), thickness)
        return x0
    return x0 + int(mask[0].argmax())


def _number(canvas: np.ndarray, rank: int, box: Box, x: int, taken: list[Box]) -> None:
    """Write a region's number above its top at `x`, or lower where others are in the way.

    The number shrinks with its region. One that would be the larger of the two is left out.
    """
    x0, y0, x1, y1 = box
    usual_scale = max(0.45, max(canvas.shape) / 1400)
    scale = min(max(max(x1 - x0, y1 - y0) / 150, _MIN_FONT_SCALE), usual_scale)
    width, height = _tag_size(rank, scale)
    if width * height > (x1 - x0) * (y1 - y0):
        return
    x = max(min(x, canvas.shape[1] - width), 0)
    y = max(y0 - height, 0)
    while any(_overlap((x, y, x + width, y + height), other) for other in taken):
        y += height
    taken.append((x, y, x + width, y + height))
    _tag(canvas, rank, (x, y), scale)


def _tag_size(rank: int, scale: float) -> tuple[int, int]:
    (width, height), _ = cv2.getTextSize(str(rank), cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    return width + 4, height + 4


def _tag(canvas: np.ndarray, rank: int, top_left: tuple[int, int], scale: float) -> None:
    """Write a number on a label of its region's colour."""
    x, y = top_left
    width, height = _tag_size(rank, scale)
    cv2.rectangle(canvas, (x, y), (x + width - 1, y + height - 1), _colour(rank), cv2.FILLED)
    font, baseline = cv2.FONT_HERSHEY_SIMPLEX, (x + 2, y + height - 3)
    cv2.putText(canvas, str(rank), baseline, font, scale, (0, 0, 0), 1, cv2.LINE_AA)


def _overlap(first: Box, second: Box) -> bool:
    x0, y0, x1, y1 = first
    left, top, right, bottom = second
    return x0 < right and left < x1 and y0 < bottom and top < y1
