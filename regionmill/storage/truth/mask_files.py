"""Read a mask image as instance ids."""

from __future__ import annotations

import cv2
import numpy as np
from PIL import Image

from regionmill.regions.overlap import Patch
from regionmill.storage import images, paths

VOID = 255
MAX_INSTANCES = 20_000  # more than any slide of cells: a photograph was given as a mask


def read(url: str, *, always_void: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    """Ids from 0, the background, upwards, and the void pixels if there are any."""
    try:
        with images.opened(paths.read(url)) as image:
            ids, has_palette = _values(image), image.mode == "P"
    except images.BadImage as error:
        raise paths.refusal(url, error) from None
    if ids.dtype != np.uint8:
        if ids.min() < 0 or ids.max() > MAX_INSTANCES:
            values, ranks = np.unique(np.append(np.maximum(ids, 0), 0), return_inverse=True)
            if len(values) > MAX_INSTANCES:
                raise paths.refusal(url, f"not a mask: it has over {MAX_INSTANCES:,} values")
            ids = ranks[:-1].reshape(ids.shape)
        return ids, None
    present = cv2.calcHist([ids], [0], None, [256], [0, 256]).ravel() > 0
    others = present[1:VOID].any()
    if not present[VOID] or not (others or always_void):
        return ids, None
    if not (always_void or has_palette) and _has_soft_edges(ids):
        return (ids >= 128).astype(np.uint8), None
    if always_void or (not present[VOID - 1] and (has_palette or present[1])):
        void = ids == VOID
        return np.where(void, 0, ids), void
    return ids, None


def patches(ids: np.ndarray) -> dict[int, Patch]:
    """Each instance, cropped to its box."""
    from scipy import ndimage  # slow to import, and a store's readers never need it

    return {
        instance: Patch(window[0].start, window[1].start, ids[window] == instance)
        for instance, window in enumerate(ndimage.find_objects(ids), start=1)
        if window is not None
    }


def _values(image: Image.Image) -> np.ndarray:
    if image.mode == "1":
        return np.asarray(image).astype(np.uint8)
    if len(image.getbands()) == 1:
        values = np.asarray(image)
        return values if values.dtype == np.uint8 else values.astype(np.int32)
    red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")), 2, 0)
    if (red == green).all() and (red == blue).all():
        if alpha.min() < alpha.max() and red.min() == red.max():  # drawn in alpha alone
            return alpha.copy()
        return np.where(alpha > 0, red, 0)
    return np.where(alpha > 0, red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue, 0)


def _has_soft_edges(ids: np.ndarray) -> bool:
    """Whether the greys of a 0/255 mask are anti-aliasing: instances are flat, and blur is not."""
    grey = (ids > 0) & (ids < VOID)
    flat = cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) == 0
    return len(np.unique(ids[grey])) > 1 and np.count_nonzero(flat & grey) < 0.3 * grey.sum()
