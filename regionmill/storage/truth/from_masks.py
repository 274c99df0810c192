"""Truth from a folder of masks: a picture of instances for each image."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass

import numpy as np

from regionmill.storage import files, images, mask_pictures
from regionmill.storage.truth.labels import Label, Truth, spread
from regionmill.storage.truth.objects import UNNAMED, Objects, Size

_SAMPLED_MASKS = 12  # that are read to learn the folder's background
_OTHER_LOSSLESS = (".tif", ".tiff", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".webp")
_MASK_SUFFIX = re.compile(
    r"[-_. ](?:cp_|gt_|seg_)?"
    r"(?:masks?|seg|segmentation|labels?|lbl|inst|instances?|gt|anno|annotation|matte)$",
    flags=re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class MaskLabel(Label):
    """A picture of instances."""

    url: str
    in_voc_root: bool = False
    background: int | None = None  # as the masks of its folder have shown

    def size(self) -> Size | None:
        return images.size_in_header(files.read_or_refuse(self.url))

    def load(self) -> Objects:
        size, patches, void = mask_pictures.read(self.url, self.in_voc_root, self.background)
        boxes = np.array([patch.box for patch in patches.values()], float).reshape(-1, 4)
        classes, difficult = self._describe(list(patches), boxes)
        areas = np.array([patch.area for patch in patches.values()], float)
        masks = tuple(patches.values())
        return Objects(self.url, size, boxes, areas, classes, difficult, masks, void)

    def _describe(self, ids: list[int], boxes: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the instances' classes, and which are difficult. A mask alone tells neither."""
        return (UNNAMED,) * len(ids), np.zeros(len(ids), bool)


def is_lossless(name: str) -> bool:
    """Return whether a file is of a format that masks are usually saved in."""
    return files.extension(name) in (".png", *_OTHER_LOSSLESS)


def list_folder(root: str, pictures: list[str]) -> Truth:
    """List the masks among a folder's pictures, which may include the photos."""
    paths = _in_mask_formats(_without_photos(pictures))
    folder, name = posixpath.split(paths[0] if paths else "")
    if folder and name == "0.png" and files.is_file(f"{root}/{folder}/metadata.csv"):
        raise files.refusal(root, "has a PNG for each of SAM's masks; run it with --convert-to-rle")
    sample = [f"{root}/{path}" for path in spread(paths, _SAMPLED_MASKS)]
    background = mask_pictures.usual_background(sample)

    def label(index: int) -> Label:
        return MaskLabel(f"{root}/{paths[index]}", background=background)

    names = [_stem(path) for path in paths]
    return Truth(root, True, names, label, aliases=_aliases(names))


def _without_photos(pictures: list[str]) -> list[str]:
    """Keep only the masks, if they lie beside their photos as a_mask.png does beside a.png."""
    suffixed = [path for path in pictures if _MASK_SUFFIX.search(_stem(path))]
    their_photos = {_MASK_SUFFIX.sub("", _stem(path)) for path in suffixed}
    pair_count = len(their_photos.intersection(map(_stem, pictures)))
    return suffixed if 3 * pair_count >= len(pictures) else pictures


def _in_mask_formats(pictures: list[str]) -> list[str]:
    """Keep the PNGs, and the other lossless files unless those are the PNGs' photos.

    JPEGs are masks only in a folder that has nothing else.
    """
    pngs = [path for path in pictures if files.extension(path) == ".png"]
    others = [path for path in pictures if files.extension(path) in _OTHER_LOSSLESS]
    png_names = {posixpath.basename(_stem(path)) for path in pngs}
    if any(posixpath.basename(_stem(path)) in png_names for path in others):
        return pngs
    jpegs = [path for path in pictures if files.extension(path) in mask_pictures.JPEG_EXTENSIONS]
    return list(filter(is_lossless, pictures)) or jpegs


def _aliases(names: list[str]) -> list[str] | None:
    """Return the names without their suffixes, unless that is another mask's name."""
    taken = set(names)
    shortened = [_MASK_SUFFIX.sub("", name) for name in names]
    pairs = zip(names, shortened, strict=True)
    aliases = [name if short in taken else short for name, short in pairs]
    return None if aliases == names else aliases


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0]
