"""COCO's `segmentation` field. pycocotools trusts its input, so this checks it first."""

from __future__ import annotations

from typing import Any

import numpy as np
from pycocotools import mask as mask_api

from regionmill.jit import kernel
from regionmill.regions.overlap import Patch
from regionmill.storage.images import MAX_PIXELS

Rle = dict[str, Any]


def as_rle(segmentation: Any, size: tuple[int, int]) -> Rle:
    """Polygons, plain RLE or compressed RLE, as compressed RLE. Raises `ValueError`."""
    height, width = size
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is past the limit of {MAX_PIXELS:,} pixels")
    if not isinstance(segmentation, dict):
        return _from_polygons(segmentation, height, width)
    own_height, own_width = (int(side) for side in segmentation["size"])
    if (own_height, own_width) != (height, width):
        raise ValueError(
            f"its mask's size is {own_width}x{own_height}, its image's {width}x{height}"
        )
    counts = segmentation["counts"]
    runs = _runs(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if runs.ndim != 1 or runs.sum() != height * width or runs.min() < 0:
        raise ValueError(f"its RLE does not add up to {width}x{height} pixels")
    if isinstance(counts, str):
        return {"size": [height, width], "counts": counts}
    return mask_api.frPyObjects({"size": [height, width], "counts": runs}, height, width)


def as_patch(rle: Rle) -> Patch:
    runs = _runs(rle["counts"])
    height, width = rle["size"]
    return Patch.of(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T)


def from_mask(mask: np.ndarray) -> Rle:
    return mask_api.encode(np.asfortranarray(mask, np.uint8))


def _from_polygons(polygons: Any, height: int, width: int) -> Rle:
    if len(polygons) and np.isscalar(polygons[0]):
        polygons = [polygons]
    outlines = [np.asarray(polygon, float).ravel() for polygon in polygons]
    for outline in outlines:
        if len(outline) % 2 or not (np.abs(outline) < 100 * max(height, width)).all():
            raise ValueError("a polygon is not x, y pairs near its image")
    outlines = [outline for outline in outlines if len(outline) >= 6]  # the rest enclose nothing
    if not outlines:
        return from_mask(np.zeros((height, width), bool))
    return mask_api.merge(mask_api.frPyObjects(outlines, height, width))


def _runs(counts: str | bytes) -> np.ndarray:
    return _decode(np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8))


@kernel
def _decode(text: np.ndarray) -> np.ndarray:
    """Run lengths from signed base-32 numbers, each relative to two before; none if malformed."""
    runs = np.empty(len(text), np.int64)
    count = value = shift = 0
    for character in text:
        code = int(character) - 48
        if not 0 <= code < 64 or shift > 30:
            return runs[:0]
        value |= (code & 31) << shift
        shift += 5
        if code < 32:
            value -= (code >> 4) << shift
            runs[count] = value + runs[count - 2] if count > 2 else value
            count, value, shift = count + 1, 0, 0
    return runs[: 0 if shift else count]
