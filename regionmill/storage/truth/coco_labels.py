"""Labels that are lists of COCO's annotations: instances, panoptic segments and SA-1B's masks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from regionmill.regions.overlap import Patch
from regionmill.storage import coco, coco_masks, files, sa1b
from regionmill.storage.truth import mask_files
from regionmill.storage.truth.labels import UNNAMED, Label, box_areas, class_names
from regionmill.storage.truth.objects import Objects, Size

_NO_BOX = (0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class CocoLabel(Label):
    """An image's annotations in a COCO file."""

    url: str
    image: coco.CocoImage
    annotations: list[coco.Annotation]
    classes: list[str]
    category_ranks: list[int]
    with_masks: bool = True
    keep_crowds: bool = False

    def size(self) -> Size | None:
        return self.image.size

    def crowd_count(self) -> int:
        return int(self._marked_crowds().sum())

    def _marked_crowds(self) -> np.ndarray:
        marked = np.array([coco.is_set(entry, "iscrowd") for entry in self.annotations], bool)
        return marked & (not self.keep_crowds)

    def load(self) -> Objects:
        with coco.naming_bad_fields(self.url, f"an annotation of {self.image.file_name}"):
            everything = self._all_annotations()
        has_shape = (box_areas(everything.boxes) > 0) | (everything.has_mask & self.with_masks)
        crowds = self._marked_crowds() & has_shape
        skipped = Counter(
            crowds_skipped=int(crowds.sum()), shapeless_skipped=int((~has_shape).sum())
        )
        return replace(
            everything.subset(has_shape & ~crowds),
            crowds=everything.subset(crowds) if crowds.any() else None,
            skipped=skipped,
        )

    def _all_annotations(self) -> Objects:
        entries = self.annotations
        size, masks = self._masks() if self.with_masks else (self.image.size, [None] * len(entries))
        corners = [_box(entry, mask) for entry, mask in zip(entries, masks, strict=True)]
        boxes = np.array(corners, float).reshape(-1, 4)
        areas = box_areas(boxes)
        for index, (entry, mask) in enumerate(zip(entries, masks, strict=True)):
            # COCO sorts objects into sizes by the area that they state.
            if 0 < (stated := float(entry.get("area") or 0)) < np.inf:
                areas[index] = stated
            elif mask is not None:
                areas[index] = mask.area
        patches = box_only = None
        if self.with_masks:
            box_only = np.array([mask is None for mask in masks], bool)
            pairs = zip(masks, boxes, strict=True)
            patches = tuple(mask or _filled(box, size) for mask, box in pairs)
        return Objects(
            origin=self.url,
            size=size,
            boxes=boxes,
            areas=areas,
            classes=class_names(self.classes),
            difficult=np.array([coco.is_set(entry, "difficult") for entry in entries], bool),
            patches=patches,
            box_only=box_only,
            category_ranks=np.array(self.category_ranks, int),
        )

    def _masks(self) -> tuple[Size | None, list[Patch | None]]:
        """The image's size if anything states it, and each annotation's mask if it has one."""
        fields = [entry.get("segmentation") for entry in self.annotations]
        outlines = {i: field for i, field in enumerate(fields) if coco_masks.has_outline(field)}
        stated = filter(None, map(coco_masks.own_size, outlines.values()))
        size = self.image.size or next(stated, None)
        canvas = size or coco_masks.reach(list(outlines.values()))
        masks: list[Patch | None] = [None] * len(fields)
        for index, outline in outlines.items():
            patch = coco_masks.as_patch(outline, canvas)
            # A polygon too small to hold a pixel is still an object to COCOeval; a line is none.
            if patch.pixels.size or coco_masks.encloses_area(outline):
                masks[index] = patch
        return size, masks


@dataclass(frozen=True, eq=False, kw_only=True)
class PanopticLabel(CocoLabel):
    """An image's things in a panoptic file. Their masks are in a PNG of segment ids."""

    png: str
    stuff_count: int

    def load(self) -> Objects:
        objects = super().load()
        return replace(objects, skipped=objects.skipped + Counter(stuff_skipped=self.stuff_count))

    def _masks(self) -> tuple[Size | None, list[Patch | None]]:
        size, patches, _ = mask_files.read_panoptic(self.png)
        ids = [coco.plain_id(entry["id"]) for entry in self.annotations]
        if ids and patches.keys().isdisjoint(ids):
            raise files.refusal(self.png, f"has none of its panoptic segments, such as {ids[0]}")
        return size, [patches.get(segment) for segment in ids]  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Sa1bLabel(Label):
    """One image's file in SA-1B's form."""

    url: str

    def size(self) -> Size | None:
        return self._as_coco().size()

    def load(self) -> Objects:
        return self._as_coco().load()

    def _as_coco(self) -> CocoLabel:
        image, annotations = sa1b.read(self.url)
        with coco.naming_bad_fields(self.url, "an entry"):
            own_image = coco.CocoImage(0, "its image", coco.stated_size(image))
            entries = [sa1b.without_box(entry) for entry in annotations]
        count = len(entries)
        return CocoLabel(self.url, own_image, entries, [UNNAMED] * count, [0] * count)


def _box(entry: coco.Annotation, mask: Patch | None) -> tuple[float, float, float, float]:
    """The box that an annotation states, or else its mask's."""
    x0, y0, x1, y1 = box = coco.as_box(entry["bbox"]) if entry.get("bbox") else _NO_BOX
    return box if mask is None or (x1 > x0 and y1 > y0) else mask.box


def _filled(box: np.ndarray, size: Size | None) -> Patch:
    """A box as a mask. Its pixels take no memory, since they are all one value."""
    left, top, right, bottom = np.rint(box).clip(0).astype(int).tolist()
    patch = Patch(top, left, np.broadcast_to(np.True_, (bottom - top, right - left)))
    return patch if size is None else patch.cropped(size)
