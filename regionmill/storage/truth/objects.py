"""The labelled objects of one image."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from regionmill.regions.frames import turn_boxes
from regionmill.regions.overlap import Patch
from regionmill.storage import files

Size = tuple[int, int]  # height and width
UNNAMED = "object"  # the class of an object that has none


@dataclass(frozen=True, eq=False)
class Objects:
    """The labelled objects of one image.

    Masks are kept cropped, so a large photo with many objects takes little memory.

    Attributes
    ----------
    origin : str
        The file that they came from, for messages.
    size : (int, int) or None
        The height and width that the labels were made for, if they say.
    boxes : float64 (n, 4)
        x0, y0, x1, y1, half-open.
    areas : float64 (n,)
        Of the mask, or else of the box. A COCO file's are those that it states.
    classes : tuple of str
    difficult : bool (n,)
    patches : tuple of Patch, or None
        The masks; None where the truth is boxes only.
    void : bool (H, W) or None
        Pixels that count neither for nor against a proposal.
    box_only : bool (n,) or None
        Objects without a mask in truth that has masks. Their patches are their boxes, filled.
    category_ranks : int (n,) or None
        The order of their categories' ids, by which COCOeval settles equal overlaps.
    crowds : Objects or None
        Regions that hold objects which are not labelled one by one.
    skipped : Counter
        The annotations that are none of these objects, counted under `evaluate`'s names.
    """

    origin: str
    size: Size | None
    boxes: np.ndarray
    areas: np.ndarray
    classes: tuple[str, ...]
    difficult: np.ndarray
    patches: tuple[Patch, ...] | None = None
    void: np.ndarray | None = None
    box_only: np.ndarray | None = None
    category_ranks: np.ndarray | None = None
    crowds: Objects | None = None
    skipped: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.classes)

    def mask(self, index: int) -> np.ndarray:
        """Return one object as bool (H, W)."""
        if self.patches is None or self.size is None:
            raise files.refusal(self.origin, "has boxes only, and masks are needed")
        top, left, pixels = self.patches[index]
        mask = np.zeros(self.size, bool)
        mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return mask

    def masks(self) -> np.ndarray:
        """Return all objects as bool (n, H, W)."""
        masks = [self.mask(index) for index in range(len(self))]
        return np.stack(masks) if masks else np.zeros((0, *(self.size or (0, 0))), bool)

    @property
    def has_mask(self) -> np.ndarray:
        """Bool (n,): which objects have a mask of their own."""
        return np.ones(len(self), bool) if self.box_only is None else ~self.box_only

    def subset(self, chosen: np.ndarray) -> Objects:
        """Return the objects that the bool array `chosen` marks."""
        kept = np.flatnonzero(chosen).tolist()
        return replace(
            self,
            boxes=self.boxes[chosen],
            areas=self.areas[chosen],
            classes=tuple(self.classes[index] for index in kept),
            difficult=self.difficult[chosen],
            patches=self.patches and tuple(self.patches[index] for index in kept),
            box_only=None if self.box_only is None else self.box_only[chosen],
            category_ranks=None if self.category_ranks is None else self.category_ranks[chosen],
        )

    def fitted(self, size: Size) -> Objects | None:
        """Place the objects on an image of this size. Return None if they do not fit it."""
        if self.size == size:
            return self
        if self.size is None:
            return self.sized(size)
        y_scale, x_scale = size[0] / self.size[0], size[1] / self.size[1]
        if self.patches is not None or abs(y_scale / x_scale - 1) >= 0.02:
            return None
        # Some of ILSVRC's boxes were drawn on a smaller copy of the image.
        boxes = self.boxes * (x_scale, y_scale, x_scale, y_scale)
        areas = self.areas * x_scale * y_scale
        crowds = self.crowds and self.crowds.fitted(size)
        return replace(self, size=size, boxes=boxes, areas=areas, crowds=crowds)

    def sized(self, size: Size) -> Objects:
        """Cut objects whose labels state no size to an image of this height and width."""
        patches = self.patches and tuple(patch.cropped(size) for patch in self.patches)
        crowds = self.crowds and self.crowds.sized(size)
        return replace(self, size=size, patches=patches, crowds=crowds)

    def turned(self, exif: int) -> Objects:
        """Return the objects as they lie once their image has had the EXIF turn `exif`."""
        if exif == 1 or self.size is None:
            return self
        size, boxes = turn_boxes(self.size, self.boxes, exif)
        patches = self.patches and tuple(patch.turned(self.size, exif) for patch in self.patches)
        void = None if self.void is None else Patch(0, 0, self.void).turned(self.size, exif).pixels
        crowds = self.crowds and self.crowds.turned(exif)
        return replace(self, size=size, boxes=boxes, patches=patches, void=void, crowds=crowds)


def class_names(names: Iterable[str]) -> tuple[str, ...]:
    """Spell the names so that those which look alike are equal."""
    return tuple(unicodedata.normalize("NFC", name.strip()) or UNNAMED for name in names)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas (n,) of boxes (n, 4)."""
    x0, y0, x1, y1 = boxes.T
    return (x1 - x0) * (y1 - y0)
