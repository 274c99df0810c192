"""Labelled images in the form that training uses: two maps of regions, wholes and parts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np

from regionmill.regions.overlap import Patch

Size = tuple[int, int]  # height and width

VOID = 1  # in a map of regions, 0 is unlabelled, and the regions are numbered from 2
FIRST_REGION = 2
MAX_REGIONS = 4000  # of one image; past it, the smallest are left out
MIN_VISIBLE = 0.6  # of a whole; a mask that would hide more of it becomes a part


class Kind(IntEnum):
    NONE = 0
    OBJECT = 1
    REGION = 2  # a whole that is not named as an object: sky, a wall, an unknown thing
    PART = 3


@dataclass(frozen=True)
class TrainingImage:
    """An image and its regions.

    pixels: RGB uint8 (h, w, 3).
    regions: uint16 (2, h, w), the number of the whole and of the part at each pixel.
    kinds: the `Kind` of each number.
    exhaustive: whether regions of every kind were labelled, and not objects alone.
    pasted: whether objects were pasted into it.
    """

    pixels: np.ndarray
    regions: np.ndarray
    kinds: np.ndarray
    exhaustive: bool
    pasted: bool = False

    @property
    def size(self) -> Size:
        height, width, _ = self.pixels.shape
        return height, width

    @classmethod
    def painted(
        cls, pixels: np.ndarray, masks: Iterable[tuple[Patch, Kind]], void: np.ndarray | None = None
    ) -> "TrainingImage":
        """Paint masks that may overlap, the smaller on top."""
        by_size = sorted(masks, key=lambda mask: -mask[0].area)[:MAX_REGIONS]
        kinds = np.array([Kind.NONE] * FIRST_REGION + [kind for _, kind in by_size], np.uint8)
        regions = np.zeros((2, *pixels.shape[:2]), np.uint16)
        if void is not None:
            regions[:, void] = VOID
        may_lose = np.full(len(kinds), np.inf)  # how many more pixels of each whole may be hidden
        for number, (patch, kind) in enumerate(by_size, FIRST_REGION):
            left, top, right, bottom = patch.box
            wholes, parts = regions[:, top:bottom, left:right]
            hidden = np.bincount(wholes[patch.pixels], minlength=len(kinds))
            if kind == Kind.PART or (hidden > may_lose).any():
                parts[patch.pixels] = number
                kinds[number] = Kind.PART
            else:
                wholes[patch.pixels] = number
                may_lose -= hidden
                may_lose[number] = (1 - MIN_VISIBLE) * patch.area
        exhaustive = any(kind == Kind.REGION for _, kind in by_size)
        return cls(pixels, regions, kinds, exhaustive)

    def resized(self, height: int, width: int) -> "TrainingImage":
        shrinks = height < 0.7 * len(self.pixels)
        how = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        pixels = cv2.resize(self.pixels, (width, height), interpolation=how)
        nearest = cv2.INTER_NEAREST_EXACT
        maps = [cv2.resize(one, (width, height), interpolation=nearest) for one in self.regions]
        return replace(self, pixels=pixels, regions=np.stack(maps))

    def scaled(self, factor: float) -> "TrainingImage":
        height, width = (max(round(side * factor), 1) for side in self.size)
        return self.resized(height, width)
