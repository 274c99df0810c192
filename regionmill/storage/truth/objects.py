"""The labelled objects of one image."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from regionmill.regions.overlap import Patch
from regionmill.storage import files

Size = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Objects:
    """Masks are kept cropped, so a large photo with many objects takes little memory."""

    origin: str  # the file that they came from, for messages
    size: Size | None  # the height and width that the labels were made for, if they say
    boxes: np.ndarray  # float64 (n, 4): x0, y0, x1, y1, half-open
    areas: np.ndarray  # float64 (n,): of the mask, or else of the box
    classes: tuple[str, ...]
    difficult: np.ndarray  # bool (n,)
    patches: tuple[Patch, ...] | None = None  # None where the truth is boxes only
    void: np.ndarray | None = None  # bool (H, W): pixels that count neither for nor against

    def __len__(self) -> int:
        return len(self.classes)

    def mask(self, index: int) -> np.ndarray:
        """One object as bool (H, W)."""
        if self.patches is None or self.size is None:
            raise files.refusal(self.origin, "has boxes only, and masks are needed")
        top, left, pixels = self.patches[index]
        mask = np.zeros(self.size, bool)
        mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return mask

    def masks(self) -> np.ndarray:
        """All objects as bool (n, H, W)."""
        masks = [self.mask(index) for index in range(len(self))]
        return np.stack(masks) if masks else np.zeros((0, *(self.size or (0, 0))), bool)

    def fitted(self, key: str, stored: Size, exif: int) -> tuple[Objects, str]:
        """Check these against their image's stored size, and tell which orientation they are in.

        Labels refer to the stored pixels, unless their size fits only the upright picture.
        """
        height, width = stored
        if self.size is None or self.size == (height, width):
            return self, "stored"
        if exif >= 5 and self.size == (width, height):
            return self, "upright"
        y_scale, x_scale = height / self.size[0], width / self.size[1]
        if self.patches is None and abs(y_scale / x_scale - 1) < 0.02:
            # Some of ILSVRC's boxes were drawn on a smaller copy of the image.
            boxes = self.boxes * (x_scale, y_scale, x_scale, y_scale)
            areas = self.areas * x_scale * y_scale
            return replace(self, size=(height, width), boxes=boxes, areas=areas), "stored"
        raise files.refusal(
            self.origin,
            f"the truth's size is {self.size[1]}x{self.size[0]}, "
            f"but the image {key} is {width}x{height}",
        )
