"""COCO's `segmentation` field. pycocotools trusts its input, so this checks it first."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as mask_api

from regionmill.jit import kernel
from regionmill.regions.overlap import Patch
from regionmill.storage.images import MAX_PIXELS

Size = tuple[int, int]  # height and width
Outline = dict[str, Any] | list[np.ndarray]  # RLE, or polygons that are each x, y, x, y, ...


class Runs(NamedTuple):
    """Masks as the lengths of their runs of 0 and 1 in turn, down one column after another."""

    lengths: np.ndarray  # int32: those of all the masks
    starts: np.ndarray  # int64 (masks + 1,): where each mask's begin


def outline(segmentation: Any) -> Outline | None:
    """Read the field, or return None if it holds no mask: tools write [], [[]] or two corners."""
    if isinstance(segmentation, dict):
        return segmentation if segmentation.get("counts") else None
    if segmentation is None or len(segmentation) == 0:
        return None
    if np.isscalar(segmentation[0]):  # one polygon, without a list around it
        segmentation = [segmentation]
    polygons = [np.asarray(polygon, float).ravel() for polygon in segmentation]
    if all(len(polygon) == 2 for polygon in polygons):  # one polygon, as a list of its corners
        polygons = [np.concatenate(polygons)]
    return [polygon for polygon in polygons if len(polygon) >= 6] or None


def encloses_area(mask: Outline) -> bool:
    """Return whether this has a polygon, however small, whose corners are not all on one line."""
    if isinstance(mask, dict):
        return False
    corners = (polygon.reshape(-1, 2) for polygon in mask)
    return any(np.linalg.matrix_rank(points - points[0]) == 2 for points in corners)


def own_size(mask: Outline) -> Size | None:
    """Return the height and width that RLE states. Polygons state none."""
    if not isinstance(mask, dict):
        return None
    height, width = mask["size"]
    return int(height), int(width)


def reach(masks: Sequence[Any]) -> Size:
    """Return a height and width that hold all the polygons, for an image that states no size."""
    polygons = chain.from_iterable(mask for mask in masks if isinstance(mask, list))
    corners = np.concatenate([np.zeros(2), *polygons]).reshape(-1, 2)
    width, height = corners.max(axis=0)
    return int(height) + 2, int(width) + 2


def as_counts(mask: Outline, size: Size) -> str:
    """Turn polygons, plain RLE or compressed RLE into the text of compressed RLE.

    Raises
    ------
    ValueError
        If it is malformed, or does not belong to an image of this height and width.
    """
    height, width = size
    check_size(size)
    if not isinstance(mask, dict):
        return _from_polygons(mask, height, width)
    own = own_size(mask)
    if own is not None and own != size:
        raise ValueError(f"its mask's size is {own[1]}x{own[0]}, its image's {width}x{height}")
    if isinstance(mask["counts"], str):
        return mask["counts"]
    runs = np.array(mask["counts"], np.int64)
    if runs.ndim != 1 or runs.sum() != height * width or runs.min() < 0:
        raise ValueError(f"its RLE does not add up to {width}x{height} pixels")
    return mask_api.frPyObjects({"size": size, "counts": runs}, height, width)["counts"].decode()


def check_size(size: Size) -> None:
    """Raise `ValueError` unless an image can have this height and width."""
    height, width = size
    if min(size) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is empty, or past the limit of {MAX_PIXELS:,} pixels")


def decode(counts: Sequence[str], size: Size) -> Runs:
    """Decode masks in compressed RLE. Raises `ValueError` unless each covers the image."""
    height, width = size
    text = np.frombuffer("".join(counts).encode("ascii", "replace"), np.uint8)
    stops = np.cumsum([len(one) for one in counts], dtype=np.int64)
    lengths, starts, valid = _decode(text, stops, height * width)
    if not valid:
        raise ValueError(f"its RLE does not add up to {width}x{height} pixels")
    return Runs(lengths, starts)


def as_patch(mask: Outline, size: Size) -> Patch:
    """Return one mask, cropped to its box. Raises `ValueError` as `as_counts` does."""
    runs = decode([as_counts(mask, size)], size)
    top, left, columns = _paint(runs.lengths, size[0])
    return Patch(top, left, np.ascontiguousarray(columns.T))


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
    """Return the top and left of one mask's box, and its pixels as columns: (width, height)."""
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
    columns = np.zeros((right - left, bottom - top), np.bool_)
    flat = columns.reshape(-1)
    for run in range(1, len(ends), 2):
        x, y = divmod(ends[run - 1], height)
        # A run that wraps makes the box as high as the image, so it goes on in the next column.
        start = (x - left) * (bottom - top) + y - top
        flat[start : start + lengths[run]] = True
    return top, left, columns
