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
        # A run begins or ends where a pixel differs from the one above it.
        parts = [np.zeros((3, 0), np.int32)]
        for number, (top, left, pixels) in enumerate(patches):
            differs = np.zeros((pixels.shape[0] + 1, pixels.shape[1]), bool)
            differs[:-1] = pixels
            differs[1:] ^= pixels
            y, x = np.divmod(np.flatnonzero(differs), pixels.shape[1])
            parts.append(np.array([x + left, y + top, np.full(len(x), number)], np.int32))
        x, y, numbers = np.concatenate(parts, axis=1)
        order = np.argsort(x.astype(np.min_scalar_type(width)), kind="stable")  # a radix sort
        begins, ends = order[0::2], order[1::2]
        starts = np.searchsorted(x[begins], np.arange(width + 1)).astype(np.uint64)
        return cls(starts, np.column_stack([numbers[begins], y[begins], y[ends]]), len(patches))


class Measured(NamedTuple):
    areas: np.ndarray  # (masks,)
    boxes: np.ndarray  # (masks, 4): x0, y0, x1, y1, half-open; zeros for an empty mask
    shared: np.ndarray  # (patches, masks): the pixels that they have in common


def measure(masks: Runs, height: int, columns: Columns) -> Measured:
    """Measure masks of an image of this height, and their overlaps with its patches."""
    areas, boxes, shared = _measure(masks.lengths, masks.starts, height, *columns)
    return Measured(areas, boxes, shared.T)


@kernel
def _measure(
    lengths: np.ndarray,
    starts: np.ndarray,
    height: int,
    column_starts: np.ndarray,
    runs: np.ndarray,
    patch_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walk down each mask's runs of 1, and intersect them with the patches' in their column."""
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
                    patch, run_top, run_bottom = runs[run, 0], runs[run, 1], runs[run, 2]
                    common[np.uint32(patch)] += max(min(bottom, run_bottom) - max(y, run_top), 0)
                x0, y0, x1, y1 = min(x0, x), min(y0, y), x + 1, max(y1, bottom)
                left_over, y = left_over - (bottom - y), bottom
        if area:
            areas[mask] = area
            boxes[mask, 0], boxes[mask, 1], boxes[mask, 2], boxes[mask, 3] = x0, y0, x1, y1
    return areas, boxes, shared
