"""List the labelled images of a COCO file, be it of instances or panoptic."""

from __future__ import annotations

import posixpath
from typing import Any

from regionmill.storage import coco, coco_masks, files
from regionmill.storage.truth.coco_labels import CocoLabel, PanopticLabel
from regionmill.storage.truth.index import Truth
from regionmill.storage.truth.labels import UNNAMED, Label


def list_coco(url: str, keep_crowds: bool) -> Truth:
    """Index a COCO file. Its masks are made only when a label is loaded."""
    images, annotations, categories = coco.read_dataset(url)
    if not annotations:
        raise files.refusal(url, 'no truth found: it has no "annotations"')
    with coco.naming_bad_fields(url, "an annotation"):
        by_image = _by_image(url, images, annotations)
        is_panoptic = "segments_info" in annotations[0]
        png_folder = _png_folder(url, annotations[0]["file_name"]) if is_panoptic else ""
        segmentations = (entry.get("segmentation") for listed in by_image for entry in listed)
        has_masks = is_panoptic or any(map(coco_masks.has_outline, segmentations))

    known = {coco.plain_id(key): category for key, category in categories.items()}
    ranks = dict(zip(known, coco.id_ranks(list(categories)), strict=False))
    # A file that calls none of its categories a thing does not tell things from stuff.
    stuff = {key for key, category in known.items() if not category.is_thing}
    if len(stuff) == len(known):
        stuff = set()

    def category(entry: coco.Annotation) -> coco.Id:
        stated = entry.get("category_id")
        return UNNAMED if stated is None else coco.plain_id(stated)

    def fields(index: int, entries: list[coco.Annotation]) -> tuple[Any, ...]:
        keys = [category(entry) for entry in entries]
        classes = [known[key].name if key in known else str(key) for key in keys]
        category_ranks = [ranks.get(key, 0) for key in keys]
        return url, images[index], entries, classes, category_ranks, has_masks, keep_crowds

    def label(index: int) -> Label:
        entries = by_image[index]
        with coco.naming_bad_fields(url, f"an annotation of {images[index].file_name}"):
            if not (is_panoptic and entries):
                return CocoLabel(*fields(index, entries))
            segments, png = entries[0]["segments_info"], f"{png_folder}/{entries[0]['file_name']}"
            things = [segment for segment in segments if category(segment) not in stuff]
            stuff_count = len(segments) - len(things)
            return PanopticLabel(*fields(index, things), png=png, stuff_count=stuff_count)

    names, ids = [image.file_name for image in images], [image.id for image in images]
    category_id = coco.least_category(categories)
    return Truth(url, has_masks, names, label, ids, category_id, ranks=coco.id_ranks(ids))


def _by_image(
    url: str, images: list[coco.CocoImage], annotations: list[coco.Annotation]
) -> list[list[coco.Annotation]]:
    by_id: dict[coco.Id, list[coco.Annotation]] = {coco.plain_id(image.id): [] for image in images}
    for entry in annotations:
        # Subsets are often made by cutting the list of images alone.
        if (listed := by_id.get(coco.plain_id(entry["image_id"]))) is not None:
            listed.append(entry)
    if not any(by_id.values()):
        raise files.refusal(url, "no annotation has the image_id of one of its images")
    return list(by_id.values())


def _png_folder(url: str, file_name: str) -> str:
    """The folder named after a panoptic file: beside it, or one level up."""
    here, name = posixpath.split(posixpath.splitext(url)[0])
    usual = f"{here}/{name}"
    for folder in (usual, f"{posixpath.dirname(here)}/{name}", f"{usual}/{name}"):
        if files.is_file(f"{folder}/{file_name}"):
            return folder
    raise files.refusal(
        url, f"is panoptic truth, whose PNGs belong in {usual}: no {file_name} there"
    )
