"""Labels: small, picklable notes of how to load one image's objects."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from regionmill.regions.overlap import box_ious
from regionmill.storage import files, images, voc
from regionmill.storage.truth import mask_files
from regionmill.storage.truth.objects import Objects, Size

UNNAMED = "object"
# Labels in the wrong frame fit less than half as well, be it the top proposals or a photo's edges.
CLEARLY_BETTER = 1.25


@dataclass(frozen=True, eq=False, kw_only=True)
class Label(ABC):
    """How to load one image's objects."""

    rank: int = 0  # the image's place in the truth, which orders equal scores of two images
    orientation: str | None = None  # the frame that it was drawn in, if that is known

    @abstractmethod
    def load(self) -> Objects:
        """Read the objects."""

    @abstractmethod
    def size(self) -> Size | None:
        """The objects' `size`, told as quickly as their format allows."""

    def crowd_count(self) -> int:
        """How many annotations are left out as crowds, told without loading them."""
        return 0

    def placements(self, key: str, stored_size: Size, exif: int) -> dict[str, Objects]:
        """Load the objects, for each frame of their image that they may have been drawn in.

        That is "stored" or "upright", or both where the two differ and the size cannot tell, as
        for a photo that is turned by half.

        Raises
        ------
        RegionmillError
            If the labels were made for an image of another size.
        """
        objects = self.load()
        sizes = {"stored": stored_size}
        if exif != 1:
            sizes["upright"] = other_size(stored_size, exif)
        if objects.size in sizes.values():  # then no scaled copy is meant
            sizes = {frame: size for frame, size in sizes.items() if size == objects.size}
        fitted = {frame: objects.fitted(size) for frame, size in sizes.items()}
        placed = {frame: found for frame, found in fitted.items() if found is not None}
        if not placed and objects.size is not None:
            theirs, ours = (f"{width}x{height}" for height, width in (objects.size, stored_size))
            cause = f"the truth's size is {theirs}, but the image {key} is {ours}"
            raise files.refusal(objects.origin, cause)
        if self.orientation is not None and self.orientation in placed:
            return {self.orientation: placed[self.orientation]}
        return placed


@dataclass(frozen=True, eq=False)
class XmlLabel(Label):
    """Boxes in VOC's or ILSVRC's XML."""

    url: str
    counts_from_zero: bool = False  # as other files of its set have shown

    def size(self) -> Size | None:
        return voc.read_xml(self.url).size

    def load(self) -> Objects:
        xml = voc.read_xml(self.url)
        boxes = np.array(xml.boxes(self.counts_from_zero), float).reshape(-1, 4)
        classes = class_names(entry.name for entry in xml.objects)
        difficult = np.array([entry.difficult for entry in xml.objects], bool)
        return Objects(self.url, xml.size, boxes, box_areas(boxes), classes, difficult)


@dataclass(frozen=True, eq=False)
class MaskLabel(Label):
    """A picture of instances. In a VOC root, an XML file may give their classes."""

    url: str
    in_voc_root: bool = False
    xml: str | None = None
    white_background: bool = False  # as the masks of its folder have shown

    def size(self) -> Size | None:
        return images.size_in_header(files.read_or_refuse(self.url))

    def load(self) -> Objects:
        size, patches, void = mask_files.read(self.url, self.in_voc_root, self.white_background)
        boxes = np.array([patch.box for patch in patches.values()], float).reshape(-1, 4)
        listed: list[voc.XmlObject | None] = [None] * len(patches)
        if self.xml is not None and patches:
            listed = _listed_objects(voc.read_xml(self.xml), list(patches), boxes)
        return Objects(
            origin=self.url,
            size=size,
            boxes=boxes,
            areas=np.array([patch.area for patch in patches.values()], float),
            classes=class_names(entry.name if entry else UNNAMED for entry in listed),
            difficult=np.array([bool(entry and entry.difficult) for entry in listed], bool),
            patches=tuple(patches.values()),
            void=void,
        )


def _listed_objects(xml: voc.Xml, ids: list[int], boxes: np.ndarray) -> list[voc.XmlObject | None]:
    """The XML's entry for each instance of a mask, or None.

    In VOC itself, instance k is the k-th entry. CVAT lists only what was drawn as a box, so where
    that order does not hold, an instance takes the entry that has its box.
    """
    if not xml.objects:
        return [None] * len(ids)
    ious = box_ious(np.array(xml.boxes()), boxes)
    if max(ids) <= len(xml.objects) and ious[np.arange(len(ids)), np.array(ids) - 1].all():
        return [xml.objects[instance - 1] for instance in ids]
    return [xml.objects[row.argmax()] if row.max() >= 0.5 else None for row in ious]


def other_size(size: Size, exif: int) -> Size:
    """An image's height and width in its other frame: upright from stored, or the reverse."""
    return (size[1], size[0]) if exif >= 5 else size


def class_names(names: Iterable[str]) -> tuple[str, ...]:
    """The names, spelled so that those which look alike are equal."""
    return tuple(unicodedata.normalize("NFC", name.strip()) or UNNAMED for name in names)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """Float (n,), for boxes (n, 4)."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
