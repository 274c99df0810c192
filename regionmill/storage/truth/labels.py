"""Labels: small, picklable notes of how to load one image's objects."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from regionmill.regions.overlap import Patch
from regionmill.storage import coco, coco_masks, files, images, voc
from regionmill.storage.truth import mask_files
from regionmill.storage.truth.objects import Objects, Size

UNNAMED = "object"


class Label(Protocol):
    def load(self) -> Objects: ...

    def size(self) -> Size | None:
        """The objects' `size`, where that is quicker to tell than to load them."""


@dataclass(frozen=True)
class XmlLabel:
    """Boxes in VOC's or ILSVRC's XML."""

    url: str

    def size(self) -> Size | None:
        return voc.read_xml(self.url).size

    def load(self) -> Objects:
        size, objects = voc.read_xml(self.url)
        boxes = np.array([entry.box for entry in objects], float).reshape(-1, 4)
        classes = _spelled_alike(entry.name for entry in objects)
        difficult = np.array([entry.difficult for entry in objects], bool)
        return Objects(self.url, size, boxes, _areas(boxes), classes, difficult)


@dataclass(frozen=True)
class MaskLabel:
    """A PNG of instance ids. In a VOC root, instance k is the k-th object of the XML."""

    url: str
    in_voc_root: bool = False
    xml: str | None = None

    def size(self) -> Size | None:
        return images.size_in_header(files.read_or_refuse(self.url))

    def load(self) -> Objects:
        size, patches, void = mask_files.read(self.url, always_void=self.in_voc_root)
        classes, difficult = [UNNAMED] * len(patches), [False] * len(patches)
        if self.xml is not None and patches:
            listed = voc.read_xml(self.xml).objects
            if max(patches) > len(listed):
                cause = f"lists {len(listed)} objects, but its mask has an instance {max(patches)}"
                raise files.refusal(self.xml, cause)
            classes = [listed[instance - 1].name for instance in patches]
            difficult = [listed[instance - 1].difficult for instance in patches]
        return Objects(
            origin=self.url,
            size=size,
            boxes=np.array([patch.box for patch in patches.values()], float).reshape(-1, 4),
            areas=np.array([patch.area for patch in patches.values()], float),
            classes=_spelled_alike(classes),
            difficult=np.array(difficult, bool),
            patches=tuple(patches.values()),
            void=void,
        )


@dataclass(frozen=True, eq=False)
class CocoLabel:
    """An image's entries in a COCO file, without its crowds."""

    url: str
    image: coco.CocoImage
    annotations: list[dict[str, Any]]
    classes: tuple[str, ...]
    with_masks: bool

    def size(self) -> Size | None:
        return self.image.size

    def load(self) -> Objects:
        size, entries = self.image.size, self.annotations
        with coco.naming_bad_fields(self.url, f"an annotation of {self.image.file_name}"):
            patches = tuple(_patch(entry, size) for entry in entries) if self.with_masks else None
            corners = [
                patches[index].box
                if patches and not entry.get("bbox")
                else coco.as_box(entry["bbox"])
                for index, entry in enumerate(entries)
            ]
            boxes = np.array(corners, float).reshape(-1, 4)
            measured = [patch.area for patch in patches] if patches else _areas(boxes)
            areas = [
                entry.get("area") or area for entry, area in zip(entries, measured, strict=True)
            ]
            return Objects(
                origin=self.url,
                size=size,
                boxes=boxes,
                areas=np.array(areas, float),  # the stated ones, by which COCO sorts into sizes
                classes=_spelled_alike(self.classes),
                difficult=np.array([coco.is_set(entry, "difficult") for entry in entries], bool),
                patches=patches,
            )


def _patch(entry: dict[str, Any], size: Size | None) -> Patch:
    if size is None:
        raise ValueError("its image has no width and height")
    return coco_masks.as_patch(coco_masks.as_rle(entry["segmentation"], size))


def _spelled_alike(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", name.strip()) or UNNAMED for name in names)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
