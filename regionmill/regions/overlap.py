"""Intersection over union between proposals and labelled objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel
from regionmill.regions.exif import TURNS
from regionmill.regions.frames import turn_boxes
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals


class Patch(NamedTuple):
    """A mask, cropped to its box."""

    top: int
    left: int
    pixels: np.ndarray  # bool

    @classmethod
    def of(cls, mask: np.ndarray) -> Patch:
        """Crop a bool (H, W) mask."""
        rows, cols = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        if len(rows) == 0:
            return cls(0, 0, np.zeros((0, 0), bool))
        window = mask[rows[0] : rows[-1] + 1, cols[0] : cols[-1] + 1]
        return cls(int(rows[0]), int(cols[0]), np.array(window, bool, order="C"))

    @property
    def box(self) -> tuple[int, int, int, int]:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    def cropped(self, size: tuple[int, int]) -> Patch:
        """Return the part that lies in an image of this height and width."""
        pixels = self.pixels[: max(size[0] - self.top, 0), : max(size[1] - self.left, 0)]
        return self._replace(pixels=pixels) if pixels.size else Patch(0, 0, np.zeros((0, 0), bool))

    def turned(self, size: tuple[int, int], exif: int) -> Patch:
        """Return the patch once its image of this height and width has had the EXIF turn `exif`."""
        transpose, flip_rows, flip_cols = TURNS[exif]
        _, [[left, top, _, _]] = turn_boxes(size, np.array([self.box]), exif)
        pixels = self.pixels.T if transpose else self.pixels
        pixels = pixels[:: -1 if flip_rows else 1, :: -1 if flip_cols else 1]
        return Patch(int(top), int(left), np.ascontiguousarray(pixels))


def superpixel_sums(label_map: LabelMap, patch: Patch) -> np.ndarray:
    """Count a mask's pixels in each superpixel: int64 (count,)."""
    left, top, right, bottom = patch.box
    if bottom > label_map.size[0] or right > label_map.size[1]:
        raise ValueError(f"the mask reaches past the image, whose size is {label_map.size}")
    rows = np.searchsorted(label_map.y_edges, np.arange(top, bottom), side="right") - 1
    cols = np.searchsorted(label_map.x_edges, np.arange(left, right), side="right") - 1
    pixels = np.ascontiguousarray(patch.pixels)
    return _count(label_map.cells, rows, cols, pixels, label_map.count)


def mask_ious(
    proposals: Proposals,
    objects: Sequence[Patch],
    void: np.ndarray | None = None,
    crowds: np.ndarray | None = None,
) -> np.ndarray:
    """Return the IoUs (objects, proposals), with the void pixels taken out of the proposals.

    `crowds` is as for `ious_from_areas`.
    """
    label_map = proposals.label_map
    bit_columns = np.ascontiguousarray(proposals.bits.T)
    counted = label_map.areas if void is None else superpixel_sums(label_map, Patch(0, 0, ~void))
    shared = np.empty((len(objects), len(proposals)), np.int32)
    for row, patch in enumerate(objects):
        shared[row] = _totals(bit_columns, superpixel_sums(label_map, patch))
    object_areas = np.array([patch.area for patch in objects])
    return ious_from_areas(shared, object_areas, _totals(bit_columns, counted), crowds)


def box_ious(
    proposals: np.ndarray, objects: np.ndarray, crowds: np.ndarray | None = None
) -> np.ndarray:
    """Return the IoUs (objects, proposals) of half-open boxes x0, y0, x1, y1."""
    px0, py0, px1, py1 = np.asarray(proposals, float).T.copy()
    ox0, oy0, ox1, oy1 = np.asarray(objects, float).T[:, :, None]
    width = np.maximum(np.minimum(px1, ox1) - np.maximum(px0, ox0), 0)
    height = np.maximum(np.minimum(py1, oy1) - np.maximum(py0, oy0), 0)
    object_areas = ((ox1 - ox0) * (oy1 - oy0))[:, 0]
    return ious_from_areas(width * height, object_areas, (px1 - px0) * (py1 - py0), crowds)


def ious_from_areas(
    shared: np.ndarray,
    object_areas: np.ndarray,
    proposal_areas: np.ndarray,
    crowds: np.ndarray | None = None,
) -> np.ndarray:
    """Return the IoUs (objects, proposals), from the areas that they share and their own.

    For an object that the bool array `crowds` marks, it is the share of the proposal that lies
    inside, as in COCOeval.
    """
    unions = proposal_areas + object_areas[:, None] - shared
    if crowds is not None:
        unions[crowds] = proposal_areas
    return shared / np.where(unions > 0, unions, 1)


@kernel
def _count(
    cells: np.ndarray, rows: np.ndarray, cols: np.ndarray, pixels: np.ndarray, count: int
) -> np.ndarray:
    """Count the set `pixels` by label. Pixel (y, x) lies in the cell (rows[y], cols[x])."""
    sums = np.zeros((4, count), np.int64)  # neighbours add to different rows, so none has to wait
    for y in range(len(rows)):
        labels, inside = cells[rows[y]], pixels[y]
        for x in range(len(cols)):
            sums[x & 3, labels[np.uintp(cols[x])]] += inside[x]
    return sums[0] + sums[1] + sums[2] + sums[3]


@kernel
def _totals(bit_columns: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Add up `sums` over each proposal's superpixels. Few are non-zero, so they loop outside."""
    totals = np.zeros(bit_columns.shape[1], np.int32)
    for label in range(len(sums)):
        weight, bit = np.int32(sums[label]), np.uint8(1 << (label & 7))
        if weight:
            column = bit_columns[label >> 3]
            for proposal in range(len(column)):
                totals[proposal] += weight if column[proposal] & bit else np.int32(0)
    return totals
