"""Read a mask image as instance ids."""

from __future__ import annotations

import cv2
import numpy as np
from PIL import Image

from regionmill.regions.overlap import Patch
from regionmill.storage import images, paths

VOID = 255
_MOST_SPECKS = 32


def read(url: str, *, always_void: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    """Ids from 0, the background, upwards, and the void pixels if there are any."""
    try:
        with images.opened(paths.read(url)) as image:
            ids, has_palette = _values(image), image.mode == "P"
    except images.BadImage as error:
        raise paths.refusal(url, error) from None
    void = None
    if ids.dtype == np.uint8:
        ids, void = _without_void(ids, has_palette, always_void)
    elif ids.min() < 0 or ids.max() > 65535:
        ranks = np.unique(np.append(np.maximum(ids, 0), 0), return_inverse=True)[1]
        ids = ranks[:-1].reshape(ids.shape)
    if ids.max() > _MOST_SPECKS:
        values, solid = _distinct(ids.ravel()), _distinct(ids[_flat(ids)])
        if values - solid > max(solid, _MOST_SPECKS):
            cause = f"most of its {values:,} values are specks, as in a photo or a blurred mask"
            raise paths.refusal(url, f"not a mask of instances: {cause}")
    return ids, void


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


def _without_void(
    ids: np.ndarray, has_palette: bool, always_void: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """255 is void beside ids that count from 1, and else the object of a binary mask."""
    present = cv2.calcHist([ids], [0], None, [256], [0, 256]).ravel() > 0
    if not present[VOID] or not (always_void or present[1:VOID].any()):
        return ids, None
    if not (always_void or has_palette) and present[128:VOID].any():
        grey = (ids > 0) & (ids < VOID)
        if np.count_nonzero(_flat(ids) & grey) < 0.3 * np.count_nonzero(grey):  # soft edges
            return (ids >= 128).astype(np.uint8), None
    if always_void or (not present[VOID - 1] and (has_palette or present[1])):
        void = ids == VOID
        return ids * ~void, void
    return ids, None


def _flat(ids: np.ndarray) -> np.ndarray:
    """The pixels that equal their neighbours below and to the right."""
    flat = np.zeros(ids.shape, bool)
    flat[:-1, :-1] = (ids[:-1, :-1] == ids[1:, :-1]) & (ids[:-1, :-1] == ids[:-1, 1:])
    return flat


def _distinct(ids: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(ids)[1:]))
