"""Read a mask image as instances."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PIL import Image

from regionmill.regions.labelmap import LabelMap
from regionmill.regions.overlap import Patch
from regionmill.storage import files, images

VOID = 255
_MAX_IDS = 2**16 - 1
_MAX_SPECKS = 32


class Instances(NamedTuple):
    size: tuple[int, int]
    patches: dict[int, Patch]  # by id, without the background, which is 0
    void: np.ndarray | None


def read(url: str, *, always_void: bool = False) -> Instances:
    """255 is void beside ids that count from 1, and else an object, as in a binary mask."""
    try:
        with images.opened(files.read_or_refuse(url)) as image:
            ids, has_palette = _values(image), image.mode == "P"
    except images.BadImage as error:
        raise files.refusal(url, error) from None
    eight_bit = ids.dtype == np.uint8
    if not eight_bit and not 0 <= ids.min() <= ids.max() <= _MAX_IDS:
        ranks = np.unique(np.append(np.maximum(ids, 0), 0), return_inverse=True)[1]
        ids = ranks[:-1].reshape(ids.shape)
        if ids.max() > _MAX_IDS:
            raise files.refusal(url, f"not a mask of instances: it has over {_MAX_IDS:,} values")
    boxes, void = _boxes(ids), None
    if eight_bit and VOID in boxes:
        if not (always_void or has_palette) and _has_soft_edges(ids, boxes):
            ids = (ids >= 128).astype(np.uint8)
            boxes = _boxes(ids)
        elif always_void or (
            len(boxes) > 1 and VOID - 1 not in boxes and (has_palette or 1 in boxes)
        ):
            void = ids == VOID
            del boxes[VOID]
    if len(boxes) > _MAX_SPECKS:
        solid = np.count_nonzero(np.bincount(ids[_flat(ids)])[1:])
        if len(boxes) - solid > max(int(solid), _MAX_SPECKS):
            cause = f"most of its {len(boxes):,} values are specks, as in a photo or a blurred mask"
            raise files.refusal(url, f"not a mask of instances: {cause}")
    patches = {i: Patch(y0, x0, ids[y0:y1, x0:x1] == i) for i, (x0, y0, x1, y1) in boxes.items()}
    return Instances((ids.shape[0], ids.shape[1]), patches, void)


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


def _boxes(ids: np.ndarray) -> dict[int, list[int]]:
    label_map = LabelMap.stretched(ids, (ids.shape[0], ids.shape[1]))
    present = np.flatnonzero(label_map.areas[1:]) + 1
    return dict(zip(present.tolist(), label_map.boxes[present].tolist(), strict=True))


def _has_soft_edges(ids: np.ndarray, boxes: dict[int, list[int]]) -> bool:
    """Whether the greys of a 0/255 mask are anti-aliasing: instances are flat, and blur is not."""
    if not any(128 <= value < VOID for value in boxes):
        return False
    grey = (ids > 0) & (ids < VOID)
    return bool(np.count_nonzero(_flat(ids) & grey) < 0.3 * np.count_nonzero(grey))


def _flat(ids: np.ndarray) -> np.ndarray:
    """The pixels that equal their neighbours below and to the right."""
    flat = np.zeros(ids.shape, bool)
    flat[:-1, :-1] = (ids[:-1, :-1] == ids[1:, :-1]) & (ids[:-1, :-1] == ids[:-1, 1:])
    return flat
