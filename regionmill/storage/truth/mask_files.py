"""Read a picture of masks as instances.

Each colour or id is an object, but for the background, void, and the blends along soft edges.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.overlap import Patch
from regionmill.storage import files
from regionmill.storage.truth import mask_pixels, soft_edges
from regionmill.storage.truth.mask_pixels import TRANSPARENT, VIRIDIS_ZERO, WHITE, Picture

VOID = 255
JPEG_EXTENSIONS = (".jpg", ".jpeg")
_MAX_VALUES = 2**16
_MAX_SPECKS = 32
_VOC_VOID = 0xE0E0C0


class Instances(NamedTuple):
    size: tuple[int, int]
    patches: dict[int, Patch]  # by id or colour, without the background
    void: np.ndarray | None


def read(url: str, in_voc_root: bool = False, white_background: bool = False) -> Instances:
    """Read a mask. `white_background` says that the masks of its folder are drawn on white."""
    picture = _without_noise(url, mask_pixels.read(url))
    values, labels = _number(url, picture.values)
    surely_ids = picture.kind == "ids" or (picture.kind == "palette" and in_voc_root)
    if len(values) > 2 and not surely_ids:
        labels = soft_edges.harden(labels, picture.colours(values))
    if len(values) > _MAX_SPECKS:
        _refuse_specks(url, labels)
    patches = _patches(values, labels)

    if picture.kind == "colour":
        is_void = _VOC_VOID in patches
        patches = _in_voc_indices(patches)
    else:
        is_void = VOID in patches and _means_void(picture.kind, patches, in_voc_root)
    void = None
    if is_void:
        top, left, pixels = patches.pop(_VOC_VOID if _VOC_VOID in patches else VOID)
        void = np.zeros(labels.shape, bool)
        void[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    background = _background(picture, patches, white_background)
    objects = {
        value: patches[value] for value in sorted(patches) if value not in (background, TRANSPARENT)
    }
    return Instances((labels.shape[0], labels.shape[1]), objects, void)


def read_panoptic(url: str) -> Instances:
    """Read the PNG of COCO's panoptic set, whose patches go by their segments' ids."""
    ids = mask_pixels.read_panoptic(url)
    return Instances((ids.shape[0], ids.shape[1]), _patches(*_number(url, ids)), None)


def drawn_on_white(urls: Iterable[str]) -> bool:
    """Whether white holds most of these masks' borders. One mask alone could be a close-up."""
    shares = []
    for url in urls:
        with suppress(RegionmillError):  # a bad file gets its error when it is loaded
            values, kind, _ = _without_noise(url, mask_pixels.read(url))
            if kind != "palette" and values.min() < values.max():
                shares.append(np.mean(_border(values) == _white(kind)))
    return bool(shares and np.mean(shares) > 0.75)


def _without_noise(url: str, picture: Picture) -> Picture:
    """Cut a black and white mask that is or once was a JPEG at 128. No other survives as one."""
    greys = picture.values
    if picture.kind == "grey" and greys.min() >= 0 and soft_edges.is_black_and_white(greys):
        return Picture((greys >= 128) * np.uint8(255), "grey")
    if files.extension(url) in JPEG_EXTENSIONS and not np.isin(greys, (0, 255)).all():
        raise files.refusal(url, "not a mask of instances: a JPEG is one only if black and white")
    return picture


def _means_void(kind: str, patches: dict[int, Patch], in_voc_root: bool) -> bool:
    """255 is void beside ids that count from 1, and else an object, as in a binary mask."""
    if kind == "ids":
        return False
    has_others = len(patches.keys() - {TRANSPARENT, 0, VOID}) > 0
    if in_voc_root:
        return has_others or kind == "palette"
    return has_others and VOID - 1 not in patches and (kind == "palette" or 1 in patches)


def _background(picture: Picture, present: Iterable[int], white_background: bool) -> int | None:
    """The value that is no object. A picture that is divided into regions has none."""
    values, white = set(present), _white(picture.kind)
    on_border, counts = np.unique(_border(picture.values), return_counts=True)
    surrounding = int(on_border[counts.argmax()]) if counts.max() > counts.sum() / 2 else None
    if TRANSPARENT in values:  # black is then a colour to draw with, unless it surrounds others
        return 0 if surrounding == 0 and len(values) > 2 else TRANSPARENT
    if white_background and white in values:
        return white
    if 0 in values or picture.kind == "palette":
        return 0
    if picture.kind == "colour":
        usual = (colour for colour in (VIRIDIS_ZERO, WHITE) if colour in on_border)
        return next(usual, surrounding)
    return white if surrounding == white and len(values) > 1 else None


def _in_voc_indices(patches: dict[int, Patch]) -> dict[int, Patch]:
    """Patches by their colours' indices in VOC's palette, if it has them all; else as they are."""
    indices = _voc_indices()
    if 0 not in patches or not patches.keys() <= indices.keys():
        return patches
    return {indices[colour]: patch for colour, patch in patches.items()}


@cache
def _voc_indices() -> dict[int, int]:
    """VOC's palette deals an index's bits out to red, green and blue, from their highest down."""

    def colour(index: int) -> int:
        return sum((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))

    return {colour(index): index for index in range(256)}


def _white(kind: str) -> int | None:
    return {"grey": 255, "colour": WHITE, "ids": 2**16 - 1}.get(kind)


def _border(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _number(url: str, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, sorted, and each pixel's index among them as uint16 (H, W)."""
    flat = pixels.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)  # runs are fewer to sort
    values, indices = np.unique(flat[starts], return_inverse=True)
    if len(values) > _MAX_VALUES:
        raise files.refusal(url, f"not a mask of instances: it has over {_MAX_VALUES:,} values")
    labels = np.repeat(indices.astype(np.uint16), np.diff(starts, append=len(flat)))
    return values.astype(np.int64), labels.reshape(pixels.shape)


def _patches(values: np.ndarray, labels: np.ndarray) -> dict[int, Patch]:
    label_map = LabelMap.stretched(labels, (labels.shape[0], labels.shape[1]))
    patches = {}
    for label in np.flatnonzero(label_map.areas).tolist():
        x0, y0, x1, y1 = label_map.boxes[label].tolist()
        patches[int(values[label])] = Patch(y0, x0, labels[y0:y1, x0:x1] == label)
    return patches


def _refuse_specks(url: str, labels: np.ndarray) -> None:
    count = np.count_nonzero(np.bincount(labels.ravel()))
    solid = np.count_nonzero(np.bincount(labels[soft_edges.flat_pixels(labels)]))
    if count - solid > max(int(solid), _MAX_SPECKS):
        cause = f"most of its {count:,} values are specks, as in a photo or a blurred mask"
        raise files.refusal(url, f"not a mask of instances: {cause}")
