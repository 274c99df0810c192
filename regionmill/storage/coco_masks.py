"""COCO's `segmentation` field. pycocotools trusts its input, so this checks it first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as mask_api

from regionmill.jit import kernel
from regionmill.regions.overlap import Patch
from regionmill.storage.images import MAX_PIXELS

Size = tuple[int, int]


class Runs(NamedTuple):
    """Masks as the lengths of their runs of 0 and 1 in turn, down one column after another."""

    lengths: np.ndarray  # int32: those of all the masks
    starts: np.ndarray  # int64 (masks + 1,): where each mask's begin


def has_outline(segmentation: Any) -> bool:
    """Whether this is RLE or has a polygon. For a box, tools write [], [[]] or two corners."""
    if isinstance(segmentation, dict):
        return len(segmentation.get("counts") or "") > 0
    return segmentation is not None and len(_polygons(segmentation)) > 0


def encloses_area(segmentation: Any) -> bool:
    """Whether this has a polygon whose corners are not all on one line, however small it is."""
    if isinstance(segmentation, dict):
        return False
    corners = (polygon.reshape(-1, 2) for polygon in _polygons(segmentation))
    return any(np.linalg.matrix_rank(points - points[0]) == 2 for points in corners)


def own_size(segmentation: Any) -> Size | None:
    """The height and width that RLE states. Polygons state none."""
    if not isinstance(segmentation, dict):
        return None
    height, width = segmentation["size"]
    return int(height), int(width)


def reach(segmentations: Sequence[Any]) -> Size:
    """A height and width that hold all these polygons, for an image that states no size."""
    corners = [polygon.reshape(-1, 2) for one in segmentations for polygon in _polygons(one)]
    width, height = np.concatenate([np.zeros((1, 2)), *corners]).max(axis=0)
    return int(height) + 2, int(width) + 2


def as_counts(segmentation: Any, size: Size) -> str:
    """Polygons, plain RLE or compressed RLE, as the text of compressed RLE.

    Raises
    ------
    ValueError
        If it is malformed, or does not belong to an image of this height and width.
    """
    height, width = size
    check_size(size)
    if not isinstance(segmentation, dict):
        return _from_polygons(_polygons(segmentation), height, width)
    if (own := own_size(segmentation)) and own != size:
        raise ValueError(f"its mask's size is {own[1]}x{own[0]}, its image's {width}x{height}")
    if isinstance(segmentation["counts"], str):
        return segmentation["counts"]
    runs = np.array(segmentation["counts"], np.int64)
    if runs.ndim != 1 or runs.sum() != height * width or runs.min() < 0:
        raise ValueError(f"its RLE does not add up to {width}x{height} pixels")
    return mask_api.frPyObjects({"size": size, "counts": runs}, height, width)["counts"].decode()


def check_size(size: Size) -> None:
    """Raise `ValueError` unless an image can have this height and width."""
    height, width = size
    if min(size) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is empty, or past the limit of {MAX_PIXELS:,} pixels")


def decode(counts: Sequence[str], size: Size) -> Runs:
    """The runs of masks in compressed RLE. Raises `ValueError` unless each covers the image."""
    height, width = size
    text = np.frombuffer("".join(counts).encode("ascii", "replace"), np.uint8)
    stops = np.cumsum([len(one) for one in counts], dtype=np.int64)
    lengths, starts, valid = _decode(text, stops, height * width)
    if not valid:
        raise ValueError(f"its RLE does not add up to {width}x{height} pixels")
    return Runs(lengths, starts)


def as_patch(segmentation: Any, size: Size) -> Patch:
    """One mask, cropped to its box. Raises `ValueError` as `as_counts` does."""
    runs = decode([as_counts(segmentation, size)], size)
    return Patch(*_paint(runs.lengths, size[0]))


def _polygons(segmentation: Any) -> list[np.ndarray]:
    """Each polygon of three corners or more, as x, y, x, y, ..."""
    if len(segmentation) and np.isscalar(segmentation[0]):  # one polygon, without a list around it
        segmentation = [segmentation]
    polygons = [np.asarray(polygon, float).ravel() for polygon in segmentation]
    if len(polygons) >= 3 and all(len(polygon) == 2 for polygon in polygons):  # one, as its corners
        return [np.concatenate(polygons)]
    return [polygon for polygon in polygons if len(polygon) >= 6]


def _from_polygons(polygons: list[np.ndarray], height: int, width: int) -> str:
    for polygon in polygons:
        if len(polygon) % 2 or not np.abs(polygon).max() < 100 * max(height, width):
            raise ValueError("a polygon is not x, y pairs near its image")
    parts = mask_api.frPyObjects(polygons, height, width)
    return (parts[0] if len(parts) == 1 else mask_api.merge(parts))["counts"].decode()


@kernel
def _decode(
    text: np.ndarray, stops: np.ndarray, pixels: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Read signed base-32 numbers, each from a mask's fourth on relative to the last but one."""
    lengths = np.empty(len(text), np.int32)
    starts = np.zeros(len(stops) + 1, np.int64)
    at = count = np.uint64(0)  # unsigned indices spare Numba a check for negative ones
    for mask in range(len(stops)):
        stop, first = np.uint64(stops[mask]), count
        total = last = last_but_one = 0
        while at < stop:
            value, shift, code = 0, 0, 32
            while code >= 32:  # the sixth bit says that another character follows
                if at == stop or shift > 30 or not 48 <= text[at] < 112:
                    return lengths, starts, False
                code = int(text[at]) - 48
                value |= (code & 31) << shift
                shift += 5
                at += np.uint64(1)
            value -= (code >> 4) << shift
            if count - first > 2:
                value += last_but_one
            if not 0 <= value <= pixels:
                return lengths, starts, False
            lengths[count] = value
            count += np.uint64(1)
            total, last, last_but_one = total + value, value, last
        if total != pixels:
            return lengths, starts, False
        starts[mask + 1] = count
    return lengths[:count], starts, True


@kernel
def _paint(lengths: np.ndarray, height: int) -> tuple[int, int, np.ndarray]:
    """The top, left and pixels of one mask's box."""
    ends = np.cumsum(lengths)
    top, bottom, left, right = height, 0, -1, 0
    for run in range(1, len(ends), 2):
        first, last = ends[run - 1], ends[run] - 1
        if first <= last:
            left = first // height if left < 0 else left
            right = last // height + 1
            wraps = first // height < last // height
            top = 0 if wraps else min(top, first % height)
            bottom = height if wraps else max(bottom, last % height + 1)
    if left < 0:
        return 0, 0, np.zeros((0, 0), np.bool_)
    pixels = np.zeros((bottom - top, right - left), np.bool_)
    for run in range(1, len(ends), 2):
        x, y = divmod(ends[run - 1], height)
        for _ in range(lengths[run]):
            pixels[y - top, x - left] = True
            y += 1
            if y == height:
                x, y = x + 1, 0
    return top, left, pixels
