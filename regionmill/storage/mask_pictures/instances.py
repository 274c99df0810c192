"""Read a picture of masks as instances.

Each colour or id is an object, but for the background, void, and the blends along soft edges.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.overlap import Patch
from regionmill.storage import files
from regionmill.storage.mask_pictures import pixels, soft_edges
from regionmill.storage.mask_pictures.pixels import TRANSPARENT, VIRIDIS_ZERO, WHITE, Picture

VOID = 255
JPEG_EXTENSIONS = (".jpg", ".jpeg")
_MAX_VALUES = 2**16
_MAX_SPECKS = 32
_VOC_VOID = 0xE0E0C0


class Instances(NamedTuple):
    size: tuple[int, int]
    patches: dict[int, Patch]  # by id or colour, without the background
    void: np.ndarray | None


def read(url: str, in_voc_root: bool = False, usual: int | None = None) -> Instances:
    """Read a mask. `usual` is what `usual_background` found for the masks of its folder."""
    picture = _without_noise(url, pixels.read(url))
    values, labels = _number(url, picture.values)
    surely_ids = picture.kind == "ids" or (picture.kind == "palette" and in_voc_root)
    if len(values) > 2 and not surely_ids:
        labels = soft_edges.harden(labels, picture.colours(values))
    if len(values) > _MAX_SPECKS:
        _refuse_specks(url, soft_edges.Areas.of(labels, len(values)))
    patches = _patches(values, labels)

    void = None
    void_value = _void_value(picture, patches, in_voc_root)
    if void_value is not None:
        void = labels == values.tolist().index(void_value)
        del patches[void_value]
    background = _background(picture, patches, usual)
    if picture.kind == "colour" and background == 0:
        patches = _in_voc_indices(patches)
    objects = {
        value: patches[value] for value in sorted(patches.keys() - {background, TRANSPARENT})
    }
    return Instances((labels.shape[0], labels.shape[1]), objects, void)


def read_panoptic(url: str) -> Instances:
    """Read the PNG of COCO's panoptic set, whose patches go by their segments' ids."""
    ids = pixels.read_panoptic(url)
    return Instances((ids.shape[0], ids.shape[1]), _patches(*_number(url, ids)), None)


def usual_background(urls: Iterable[str]) -> int | None:
    """Return the colour, as 0xRRGGBB, that holds over three quarters of these masks' borders.

    One mask alone could be a close-up. Beside black in every mask, only white is a background.
    """
    shares: defaultdict[int, float] = defaultdict(float)
    has_black = []
    for url in urls:
        with suppress(RegionmillError):  # a bad file gets its error when it is loaded
            picture = _without_noise(url, pixels.read(url))
            if picture.kind == "palette" or picture.values.min() == picture.values.max():
                continue
            has_black.append((picture.values == 0).any())
            border = picture.border()
            for value, count in Counter(border.tolist()).items():
                shares[WHITE if value == picture.white else value] += count / len(border)
    usual = next((value for value in shares if shares[value] > 0.75 * len(has_black)), None)
    return usual if usual == WHITE or not all(has_black) else 0


def _without_noise(url: str, picture: Picture) -> Picture:
    """Cut a black and white mask that is or once was a JPEG at 128. No other survives as one."""
    greys = picture.values
    if picture.kind == "grey" and greys.min() >= 0 and soft_edges.is_black_and_white(greys):
        return Picture((greys >= 128) * np.uint8(255), "grey")
    if files.extension(url) in JPEG_EXTENSIONS and not np.isin(greys, (0, 255)).all():
        raise files.refusal(url, "not a mask of instances: a JPEG is one only if black and white")
    return picture


def _void_value(picture: Picture, values: Collection[int], in_voc_root: bool) -> int | None:
    """Return the value that means void, if the mask has one.

    255 is void beside ids. Beside greys, or alone as in a binary mask, it is an object.
    """
    if picture.kind == "colour":
        return _VOC_VOID if _VOC_VOID in values else None
    if picture.kind == "ids" or VOID not in values:
        return None
    others = set(values) - {TRANSPARENT, 0, VOID}
    if in_voc_root:
        return VOID if others or picture.kind == "palette" else None
    if not others or VOID - 1 in others:
        return None
    are_ids = picture.kind == "palette" or 1 in others or max(others) < soft_edges.MIN_CONTRAST
    return VOID if are_ids else None


def _background(picture: Picture, values: Collection[int], usual: int | None) -> int | None:
    """Return the value that is no object. A picture that is divided into regions has none."""
    on_border, counts = np.unique(picture.border(), return_counts=True)
    surrounding = int(on_border[counts.argmax()]) if counts.max() > counts.sum() / 2 else None
    if TRANSPARENT in values:  # black is then a colour to draw with, unless it surrounds others
        return 0 if surrounding == 0 and len(values) > 2 else TRANSPARENT
    if usual == WHITE and picture.white in values:
        return picture.white
    if picture.kind == "colour" and usual in values:
        return usual
    if 0 in values or picture.kind == "palette":
        return 0
    if picture.kind == "colour":
        for colour in (VIRIDIS_ZERO, WHITE):
            if colour in on_border:
                return colour
        return surrounding if usual is None else None  # else objects hide all the background
    return surrounding if surrounding == picture.white and len(values) > 1 else None


def _in_voc_indices(patches: dict[int, Patch]) -> dict[int, Patch]:
    """Key the patches by their colours' indices in VOC's palette, if it has them all."""
    indices = _voc_indices()
    if not patches.keys() <= indices.keys():
        return patches
    return {indices[colour]: patch for colour, patch in patches.items()}


@cache
def _voc_indices() -> dict[int, int]:
    """VOC's palette deals an index's bits out to red, green and blue, from their highest down."""

    def colour(index: int) -> int:
        return sum((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))

    return {colour(index): index for index in range(256)}


def _number(url: str, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values, sorted, and each pixel's index among them as uint16 (H, W)."""
    flat = image.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)  # runs are fewer to sort
    values, indices = np.unique(flat[starts], return_inverse=True)
    if len(values) > _MAX_VALUES:
        raise files.refusal(url, f"not a mask of instances: it has over {_MAX_VALUES:,} values")
    labels = np.repeat(indices.astype(np.uint16), np.diff(starts, append=len(flat)))
    return values.astype(np.int64), labels.reshape(image.shape)


def _patches(values: np.ndarray, labels: np.ndarray) -> dict[int, Patch]:
    label_map = LabelMap.stretched(labels, (labels.shape[0], labels.shape[1]), len(values))
    patches = {}
    for label in np.flatnonzero(label_map.areas).tolist():
        x0, y0, x1, y1 = label_map.boxes[label].tolist()
        patches[int(values[label])] = Patch(y0, x0, labels[y0:y1, x0:x1] == label)
    return patches


def _refuse_specks(url: str, areas: soft_edges.Areas) -> None:
    count, solid = np.count_nonzero(areas.total), np.count_nonzero(areas.flat)
    if count - solid > max(int(solid), _MAX_SPECKS):
        cause = f"most of its {count:,} values are specks, as in a photo or a blurred mask"
        raise files.refusal(url, f"not a mask of instances: {cause}")
