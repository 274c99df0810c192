"""Tell what kind of truth a user named, and list the images that it labels."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from regionmill.storage import coco, files, voc
from regionmill.storage.truth.labels import UNNAMED, CocoLabel, Label, MaskLabel, XmlLabel


@dataclass(frozen=True, eq=False)
class Truth:
    """An index of labelled images. It stays on the client, and workers get `Label`s."""

    url: str
    has_masks: bool
    names: list[str]  # what each image is called: COCO's file_name, or a path without extension
    label: Callable[[int], Label]  # by position in `names`
    ids: list[coco.Id] | None = None  # COCO's image ids
    category_id: int = 1  # one that COCOeval will not drop
    places: list[str] | None = None  # the images in a source's order, where the truth knows it


def open_truth(location: str | os.PathLike[str], *, split: str | None = None) -> Truth:
    """Index the truth at a path or URL. `split` chooses among a VOC root's images."""
    url = files.normalize(location)
    if files.is_folder(url):
        truth = _voc(url, split) if voc.is_root(url) else _folder(url)
    else:
        truth = _coco(url)
    if not truth.names:
        raise files.refusal(url, "no truth found: expected a VOC root, mask PNGs or XML files")
    return truth


def _by_stem(folder: str, extension: str) -> dict[str, str]:
    """For each such file, its path without the extension, and the extension as it is spelled."""
    names = files.walk(folder, {extension}) if files.is_folder(folder) else []
    return {name[: -len(extension)]: sys.intern(name[-len(extension) :]) for name in names}


def _voc(root: str, split: str | None) -> Truth:
    mask_folder, xml_folder = f"{root}/SegmentationObject", f"{root}/Annotations"
    masks, xmls = _by_stem(mask_folder, ".png"), _by_stem(xml_folder, ".xml")
    whole = voc.Split(list(masks or xmls), segmented=True)
    stems, segmented = whole if split is None else voc.read_split(root, split, masks | xmls)
    has_masks = any(stem in masks for stem in stems) if segmented else masks.keys() >= set(stems)
    names = [stem for stem in dict.fromkeys(stems) if stem in (masks if has_masks else xmls)]

    def label(index: int) -> Label:
        stem = names[index]
        xml = f"{xml_folder}/{stem}{xmls[stem]}" if stem in xmls else None
        if has_masks or xml is None:
            return MaskLabel(f"{mask_folder}/{stem}{masks[stem]}", in_voc_root=True, xml=xml)
        return XmlLabel(xml)

    return Truth(root, has_masks, names, label, places=None if split is None else stems)


def _folder(root: str) -> Truth:
    # Labelling tools save each XML beside its image, so PNGs beside XML files are not masks.
    xmls = _by_stem(root, ".xml")
    extensions, kind = (xmls, XmlLabel) if xmls else (_by_stem(root, ".png"), MaskLabel)
    names = list(extensions)

    def label(index: int) -> Label:
        return kind(f"{root}/{names[index]}{extensions[names[index]]}")

    return Truth(root, not xmls, names, label, places=names)


def _coco(url: str) -> Truth:
    images, annotations, categories = coco.read_dataset(url)
    if not annotations:
        raise files.refusal(url, 'no truth found: it has no "annotations"')
    by_image: dict[coco.Id, list[dict[str, Any]]] = {image.id: [] for image in images}
    with coco.naming_bad_fields(url, "an annotation"):
        objects = [entry for entry in annotations if not coco.is_set(entry, "iscrowd")]
        for entry in objects:
            image_id = coco.as_id(entry["image_id"])
            entry["category_id"] = coco.as_id(entry.get("category_id", UNNAMED))
            if image_id in by_image:  # subsets are often made by cutting the list of images alone
                by_image[image_id].append(entry)
    matched = [entry for listed in by_image.values() for entry in listed]
    if objects and not matched:
        raise files.refusal(url, "no annotation has the image_id of one of its images")
    unmasked = [entry for entry in matched if not entry.get("segmentation")]
    has_masks = not unmasked
    if 0 < len(unmasked) < len(matched):
        cause = f"{len(unmasked):,} of {len(matched):,} annotations have no segmentation"
        example = f"such as one of the image {unmasked[0]['image_id']}"
        raise files.refusal(url, f"{cause}, {example}; give one to all, or to none")

    def label(index: int) -> Label:
        entries = by_image[images[index].id]
        classes = tuple(categories.get(e["category_id"], str(e["category_id"])) for e in entries)
        return CocoLabel(url, images[index], entries, classes, has_masks)

    names, ids = [image.file_name for image in images], [image.id for image in images]
    return Truth(url, has_masks, names, label, ids, coco.least_category(categories))
