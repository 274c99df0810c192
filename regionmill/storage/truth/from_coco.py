"""Truth from a COCO file, of instances or panoptic."""

from __future__ import annotations

import posixpath
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from regionmill.regions.overlap import Patch
from regionmill.storage import coco, coco_masks, files, mask_pictures
from regionmill.storage.truth.labels import Label, Truth
from regionmill.storage.truth.objects import UNNAMED, Objects, Size, box_areas, class_names


class Category(NamedTuple):
    name: str
    rank: int = 0  # the place of its id among the sorted ids
    is_stuff: bool = False


NO_CATEGORY = Category(UNNAMED)


@dataclass(frozen=True, eq=False)
class CocoLabel(Label):
    """An image's annotations, each with its category."""

    url: str
    image: coco.CocoImage
    annotations: list[coco.Annotation]
    categories: list[Category]
    with_masks: bool = True
    keep_crowds: bool = False

    def size(self) -> Size | None:
        return self.image.size

    def crowd_count(self) -> int:
        return 0 if self.keep_crowds else int(self._flags("iscrowd").sum())

    def load(self) -> Objects:
        with coco.naming_bad_fields(self.url, f"an annotation of {self.image.file_name}"):
            everything = self._all_annotations()
        has_shape = (box_areas(everything.boxes) > 0) | (everything.has_mask & self.with_masks)
        is_crowd = has_shape & self._flags("iscrowd") & (not self.keep_crowds)
        crowds = everything.subset(is_crowd) if is_crowd.any() else None
        skipped = Counter(crowds_skipped=int(is_crowd.sum()))
        skipped["shapeless_skipped"] = int(np.count_nonzero(~has_shape))
        return replace(everything.subset(has_shape & ~is_crowd), crowds=crowds, skipped=skipped)

    def _flags(self, flag: str) -> np.ndarray:
        return np.array([coco.is_set(entry, flag) for entry in self.annotations], bool)

    def _all_annotations(self) -> Objects:
        """Return an object for each annotation, be it a crowd or without any shape."""
        masks: list[Patch | None] = [None] * len(self.annotations)
        size = self.image.size
        if self.with_masks:
            size, masks = self._masks()
        boxes = np.array(list(map(_box, self.annotations, masks)), float).reshape(-1, 4)
        objects = Objects(
            origin=self.url,
            size=size,
            boxes=boxes,
            areas=np.array(list(map(_area, self.annotations, masks, box_areas(boxes))), float),
            classes=class_names(category.name for category in self.categories),
            difficult=self._flags("difficult"),
            category_ranks=np.array([category.rank for category in self.categories], int),
        )
        if not self.with_masks:
            return objects
        patches = tuple(mask or _filled(box, size) for mask, box in zip(masks, boxes, strict=True))
        box_only = np.array([mask is None for mask in masks], bool)
        return replace(objects, patches=patches, box_only=box_only)

    def _masks(self) -> tuple[Size | None, list[Patch | None]]:
        """Return the image's size if anything states it, and each annotation's mask or None."""
        outlines = [coco_masks.outline(entry.get("segmentation")) for entry in self.annotations]
        present = [outline for outline in outlines if outline is not None]
        rle_sizes = filter(None, map(coco_masks.own_size, present))
        size = self.image.size or next(rle_sizes, None)
        canvas = size or coco_masks.reach(present)
        return size, [_mask(outline, canvas) for outline in outlines]


@dataclass(frozen=True, eq=False, kw_only=True)
class PanopticLabel(CocoLabel):
    """An image's things in a panoptic file. Their masks are in a PNG of segment ids."""

    png: str
    stuff_count: int

    def load(self) -> Objects:
        objects = super().load()
        return replace(objects, skipped=objects.skipped + Counter(stuff_skipped=self.stuff_count))

    def _masks(self) -> tuple[Size | None, list[Patch | None]]:
        size, patches, _ = mask_pictures.read_panoptic(self.png)
        ids = [int(entry["id"]) for entry in self.annotations]
        if ids and patches.keys().isdisjoint(ids):
            raise files.refusal(self.png, f"has none of its panoptic segments, such as {ids[0]}")
        return size, [patches.get(segment) for segment in ids]


def list_file(url: str, keep_crowds: bool) -> Truth:
    """List a COCO file's images. Their masks are made only when a label is loaded."""
    dataset = coco.read_dataset(url)
    if not dataset.annotations:
        raise files.refusal(url, 'no truth found: it has no "annotations"')
    first = dataset.annotations[0]
    with coco.naming_bad_fields(url, "an annotation"):
        by_image = _by_image(url, dataset)
        is_panoptic = "segments_info" in first
        png_folder = _png_folder(url, first["file_name"]) if is_panoptic else ""
        has_masks = is_panoptic or any(map(_has_outline, chain.from_iterable(by_image)))
    known = _categories(dataset)

    def category(entry: coco.Annotation) -> Category:
        if entry.get("category_id") is None:
            return NO_CATEGORY
        key = coco.plain_id(entry["category_id"])
        return known.get(key) or Category(str(key))

    def label(index: int) -> Label:
        image, entries = dataset.images[index], by_image[index]
        with coco.naming_bad_fields(url, f"an annotation of {image.file_name}"):
            if not (is_panoptic and entries):
                categories = list(map(category, entries))
                return CocoLabel(url, image, entries, categories, has_masks, keep_crowds)
            segments = entries[0]["segments_info"]  # an image has one entry
            things = [segment for segment in segments if not category(segment).is_stuff]
            return PanopticLabel(
                url,
                image,
                things,
                list(map(category, things)),
                keep_crowds=keep_crowds,
                png=f"{png_folder}/{entries[0]['file_name']}",
                stuff_count=len(segments) - len(things),
            )

    names = [image.file_name for image in dataset.images]
    ids = [image.id for image in dataset.images]
    category_id = coco.least_category(dataset.categories)
    return Truth(url, has_masks, names, label, ids, category_id, ranks=coco.id_ranks(ids))


def _by_image(url: str, dataset: coco.Dataset) -> list[list[coco.Annotation]]:
    """Return the annotations of each of the images."""
    by_id: dict[coco.Id, list[coco.Annotation]]
    by_id = {coco.plain_id(image.id): [] for image in dataset.images}
    for entry in dataset.annotations:
        image_id = coco.plain_id(entry["image_id"])
        if image_id in by_id:  # subsets are often made by cutting the list of images alone
            by_id[image_id].append(entry)
    if not any(by_id.values()):
        raise files.refusal(url, "no annotation has the image_id of one of its images")
    return list(by_id.values())


def _categories(dataset: coco.Dataset) -> dict[coco.Id, Category]:
    """Return the categories by their plain ids. If the file marks no things, nothing is stuff."""
    marks_things = any(category.is_thing for category in dataset.categories.values())
    ranks = coco.id_ranks(list(dataset.categories))
    return {
        coco.plain_id(key): Category(category.name, rank, marks_things and not category.is_thing)
        for (key, category), rank in zip(dataset.categories.items(), ranks, strict=True)
    }


def _png_folder(url: str, file_name: str) -> str:
    """Find the folder that is named after a panoptic file: beside it, or one level up."""
    here, name = posixpath.split(posixpath.splitext(url)[0])
    usual = f"{here}/{name}"
    for folder in (usual, f"{posixpath.dirname(here)}/{name}", f"{usual}/{name}"):
        if files.is_file(f"{folder}/{file_name}"):
            return folder
    cause = f"is panoptic truth, whose PNGs belong in {usual}: no {file_name} there"
    raise files.refusal(url, cause)


def _has_outline(entry: coco.Annotation) -> bool:
    return coco_masks.outline(entry.get("segmentation")) is not None


def _mask(outline: coco_masks.Outline | None, size: Size) -> Patch | None:
    if outline is None:
        return None
    patch = coco_masks.as_patch(outline, size)
    # A polygon too small to hold a pixel is still an object to COCOeval; a line is none.
    return patch if patch.pixels.size or coco_masks.encloses_area(outline) else None


def _box(entry: coco.Annotation, mask: Patch | None) -> tuple[float, float, float, float]:
    """Return the box that an annotation states, or else its mask's."""
    x0, y0, x1, y1 = coco.as_box(entry.get("bbox") or (0, 0, 0, 0))
    is_empty = x0 == x1 or y0 == y1
    return mask.box if is_empty and mask is not None else (x0, y0, x1, y1)


def _area(entry: coco.Annotation, mask: Patch | None, box_area: float) -> float:
    """Return the stated area, by which COCO sorts objects into sizes, or else measure it."""
    stated = float(entry.get("area") or 0)
    if 0 < stated < np.inf:
        return stated
    return box_area if mask is None else mask.area


def _filled(box: np.ndarray, size: Size | None) -> Patch:
    """Return a box as a mask. Its pixels take no memory, since they are all one value."""
    left, top, right, bottom = np.rint(box).clip(0).astype(int).tolist()
    patch = Patch(top, left, np.broadcast_to(np.True_, (bottom - top, right - left)))
    return patch if size is None else patch.cropped(size)
