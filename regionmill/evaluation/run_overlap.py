"""Overlaps of run-length encoded masks with labelled objects. No mask is ever rasterised."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel
from regionmill.regions.overlap import Patch
from regionmill.storage.coco_masks import Runs


class Columns(NamedTuple):
    """Patches as their vertical runs of pixels, grouped by the image's columns."""

    starts: np.ndarray  # (W + 1,): where each column's runs begin
    runs: np.ndarray  # int32 (runs, 3): the patch, the top, and one past the bottom
    patch_count: int

    @classmethod
    def of(cls, patches: Sequence[Patch], width: int) -> Columns:
        parts = [np.zeros((0, 4), np.int32)]
        for number, (top, left, pixels) in enumerate(patches):
            parts.append(_vertical_runs(np.ascontiguousarray(pixels), number, top, left))
        runs = np.concatenate(parts)
        runs = runs[np.argsort(runs[:, 0], kind="stable")]
        starts = np.searchsorted(runs[:, 0], np.arange(width + 1)).astype(np.uint64)
        return cls(starts, np.ascontiguousarray(runs[:, 1:]), len(patches))


class Measured(NamedTuple):
    areas: np.ndarray  # (masks,)
    boxes: np.ndarray  # (masks, 4): x0, y0, x1, y1, half-open; zeros for an empty mask
    shared: np.ndarray  # (patches, masks): the pixels that they have in common


def measure(masks: Runs, height: int, columns: Columns) -> Measured:
    """Measure masks of an image of this height, and their overlaps with its patches."""
    areas, boxes, shared = _measure(masks.lengths, masks.starts, height, *columns)
    return Measured(areas, boxes, shared.T)


@kernel
def _vertical_runs(pixels: np.ndarray, number: int, top: int, left: int) -> np.ndarray:
    """Rows of column, `number`, top and bottom, in the image's coordinates."""
    height, width = pixels.shape
    runs = np.empty((width * (height // 2 + 1), 4), np.int32)
    count = 0
    for x in range(width):
        start = -1
        for y in range(height + 1):
            inside = y < height and pixels[y, x]
            if inside and start < 0:
                start = y
            elif start >= 0 and not inside:
                runs[count, 0], runs[count, 1] = left + x, number
                runs[count, 2], runs[count, 3] = top + start, top + y
                count, start = count + 1, -1
    return runs[:count].copy()


@kernel
def _measure(
    lengths: np.ndarray,
    starts: np.ndarray,
    height: int,
    column_starts: np.ndarray,
    runs: np.ndarray,
    patch_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mask_count = len(starts) - 1
    areas = np.zeros(mask_count, np.int64)
    boxes = np.zeros((mask_count, 4), np.int64)
    shared = np.zeros((mask_count, patch_count), np.int32)
    for mask in range(mask_count):
        own, common = lengths[starts[mask] : starts[mask + 1]], shared[mask]
        x = y = area = x1 = y1 = 0
        x0, y0 = len(column_starts), height
        for pair in range(len(own) // 2):
            y += own[2 * pair]
            left_over = int(own[2 * pair + 1])
            area += left_over
            while left_over > 0:  # a run may go on into the next columns
                while y >= height:
                    x, y = x + 1, y - height
                bottom = min(y + left_over, height)
                # Unsigned indices spare Numba a check for negative ones.
                for run in range(column_starts[np.uint64(x)], column_starts[np.uint64(x + 1)]):
                    overlap = min(bottom, runs[run, 2]) - max(y, runs[run, 1])
                    common[np.uint32(runs[run, 0])] += max(overlap, 0)
                x0, y0, x1, y1 = min(x0, x), min(y0, y), x + 1, max(y1, bottom)
                left_over, y = left_over - (bottom - y), bottom
        if area:
            areas[mask] = area
            boxes[mask, 0], boxes[mask, 1], boxes[mask, 2], boxes[mask, 3] = x0, y0, x1, y1
    return areas, boxes, shared
