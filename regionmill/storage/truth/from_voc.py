"""Truth from a VOC root, or from a folder of VOC's or ILSVRC's XML."""

from __future__ import annotations

import posixpath
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.regions.overlap import box_ious
from regionmill.storage import files, voc
from regionmill.storage.truth.from_masks import MaskLabel
from regionmill.storage.truth.labels import Label, Truth, spread
from regionmill.storage.truth.objects import UNNAMED, Objects, Size, box_areas, class_names

# How many files are read to learn whether a set counts from 0.
_SAMPLED_XMLS, _SAMPLED_XMLS_REMOTELY = 200, 20


@dataclass(frozen=True, eq=False)
class XmlLabel(Label):
    """The boxes in an XML file."""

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


@dataclass(frozen=True, eq=False, kw_only=True)
class DescribedMaskLabel(MaskLabel):
    """A mask whose instances have their classes in an XML file."""

    xml: str

    def _describe(self, ids: list[int], boxes: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        entries = _entries_of_instances(voc.read_xml(self.xml), ids, boxes)
        classes = class_names(entry.name if entry else UNNAMED for entry in entries)
        return classes, np.array([bool(entry and entry.difficult) for entry in entries], bool)


def list_root(root: str, split: str | None) -> Truth:
    """List a root's masks, or its boxes if it or the split has none."""
    xml_folder = f"{root}/Annotations"
    xmls = _find(xml_folder, ".xml")
    # DAVIS has VOC's layout, with masks in place of the XML.
    for name in voc.MASK_FOLDERS if xmls else (*voc.MASK_FOLDERS, "Annotations"):
        mask_folder = f"{root}/{name}"
        masks = _find(mask_folder, ".png")
        if masks:
            break
    if not (masks or xmls) and files.is_folder(f"{root}/SegmentationClass"):
        cause = "has masks of classes, which do not tell objects apart, and no SegmentationObject"
        raise files.refusal(root, f"{cause}; to take each class as one, name the folder of PNGs")

    if split is None:
        stems, has_masks = list(masks or xmls), bool(masks)
    else:
        listed, segmented = voc.read_split(root, split, masks | xmls)
        stems = list(dict.fromkeys(listed))
        masked = [stem in masks for stem in stems]
        has_masks = any(masked) if segmented else all(masked)
    if not has_masks:
        paths = [xmls[stem] for stem in stems if stem in xmls]
        return _boxes(root, xml_folder, paths, _counts_from_zero(xml_folder, list(xmls.values())))
    names = [stem for stem in stems if stem in masks]

    def label(index: int) -> Label:
        stem = names[index]
        url = f"{mask_folder}/{masks[stem]}"
        if stem in xmls:
            return DescribedMaskLabel(url, in_voc_root=True, xml=f"{xml_folder}/{xmls[stem]}")
        return MaskLabel(url, in_voc_root=mask_folder != xml_folder)

    return Truth(root, True, names, label)


def list_xml_folder(root: str, paths: list[str]) -> Truth:
    """List the XML files at these paths under a folder."""
    return _boxes(root, root, paths, _counts_from_zero(root, paths))


def _boxes(url: str, folder: str, paths: list[str], from_zero: bool) -> Truth:
    names = [posixpath.splitext(path)[0] for path in paths]
    return Truth(url, False, names, lambda index: XmlLabel(f"{folder}/{paths[index]}", from_zero))


def _find(folder: str, extension: str) -> dict[str, str]:
    """Return the paths of a folder's files, by stem. The folder need not exist."""
    paths = files.walk(folder, {extension}) if files.is_folder(folder) else []
    return {posixpath.splitext(path)[0]: path for path in paths}


def _counts_from_zero(folder: str, paths: list[str]) -> bool:
    """Return whether a set counts from 0. One tool wrote all of it, so one file can show that."""
    count = _SAMPLED_XMLS if files.is_local(folder) else _SAMPLED_XMLS_REMOTELY
    for path in spread(paths, count):
        with suppress(RegionmillError):  # a bad file gets its error when it is loaded
            if voc.read_xml(f"{folder}/{path}").counts_from_zero:
                return True
    return False


def _entries_of_instances(
    xml: voc.Xml, ids: list[int], boxes: np.ndarray
) -> list[voc.XmlObject | None]:
    """Return the XML's entry for each instance of a mask, or None if it has none.

    In VOC itself, instance k is the k-th entry. CVAT lists only what was drawn as a box, in any
    order, so where VOC's order does not hold, an instance takes the entry that has its box.
    """
    if not (xml.objects and ids):
        return [None] * len(ids)
    ious = box_ious(np.array(xml.boxes()), boxes)  # (instances, entries)
    if max(ids) <= len(xml.objects):
        in_order = ious[np.arange(len(ids)), np.array(ids) - 1]
        is_anothers = (in_order < 0.5) & (ious.max(axis=1) >= 0.9)
        if in_order.all() and not is_anothers.any():
            return [xml.objects[instance - 1] for instance in ids]
    return [xml.objects[row.argmax()] if row.max() >= 0.5 else None for row in ious]
