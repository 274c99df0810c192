"""Tell what kind of truth a user named, and list the images that it labels."""

from __future__ import annotations

import posixpath
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from regionmill.errors import RegionmillError
from regionmill.regions.exif import ORIENTATIONS, Orientation
from regionmill.storage import files, images, sa1b, voc
from regionmill.storage.exports import index as export_index
from regionmill.storage.files import Location
from regionmill.storage.sources.passed_over import ARCHIVE_KINDS, COMPRESSED
from regionmill.storage.truth import mask_files
from regionmill.storage.truth.coco_labels import Sa1bLabel
from regionmill.storage.truth.coco_listing import list_coco
from regionmill.storage.truth.index import Truth
from regionmill.storage.truth.labels import Label, MaskLabel, XmlLabel

# How many files, spread over a set, are read to learn what holds for all of it.
_SAMPLED_MASKS, _SAMPLED_XMLS, _SAMPLED_XMLS_REMOTELY = 12, 200, 20
# A folder's masks are the files of the first of these kinds that it has.
_MASK_EXTENSIONS = (
    (".png",),
    (".tif", ".tiff", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".webp"),
    mask_files.JPEG_EXTENSIONS,
)
_MASK_SUFFIX = re.compile(
    r"[-_. ](?:cp_|gt_|seg_)?"
    r"(?:masks?|seg|segmentation|labels?|lbl|inst|instances?|gt|anno|annotation|matte)$",
    flags=re.IGNORECASE,
)
_NOT_COCO = {".xml", ".txt", ".csv", *ARCHIVE_KINDS, *COMPRESSED, *images.EXTENSIONS}


def open_truth(
    location: Location,
    *,
    split: str | None = None,
    keep_crowds: bool = False,
    truth_orientation: Orientation | None = None,
) -> Truth:
    """Index the truth at a path or URL.

    Parameters
    ----------
    location : path or URL
        A VOC root, a COCO file, or a folder of masks, of SA-1B's files or of XML boxes.
    split : str, optional
        Which of a VOC root's images.
    keep_crowds : bool
        Count annotations that are marked `iscrowd` as objects.
    truth_orientation : {"upright", "stored"}, optional
        The frame in which the labels were drawn, for photos whose size cannot tell.

    Raises
    ------
    RegionmillError
        If there is no truth, it is malformed, or the split does not apply to it.
    """
    if truth_orientation not in (None, *ORIENTATIONS):
        raise RegionmillError(f"truth_orientation is upright or stored, not {truth_orientation!r}")
    url = files.normalize(location)
    is_folder = files.is_folder(url)
    if is_folder and voc.has_labels(url):
        truth = _voc(url, split)
    elif split is not None:
        raise voc.no_splits(split, url)
    elif files.extension(url) in _NOT_COCO and not is_folder:
        raise files.refusal(
            url, "truth is a COCO file, or a folder: name that, unpacked if need be"
        )
    else:
        truth = _folder(url) if is_folder else list_coco(url, keep_crowds)
    if not truth.names:
        expected = "a VOC root, a COCO file, or a folder of masks, of SA-1B's files or of XML"
        raise files.refusal(url, f"no truth found: expected {expected}")
    return replace(truth, orientation=truth_orientation or truth.orientation)


def _by_stem(names: Sequence[str], *extensions: str) -> dict[str, str]:
    """For each such file, its path without the extension, and the extension as it is spelled."""
    split = (posixpath.splitext(name) for name in names)
    return {stem: sys.intern(ending) for stem, ending in split if ending.lower() in extensions}


def _find(folder: str, extension: str) -> dict[str, str]:
    return _by_stem(files.walk(folder, {extension}) if files.is_folder(folder) else [], extension)


def _sample(folder: str, found: dict[str, str], count: int) -> list[str]:
    """The URLs of at most `count` files, spread over those found."""
    step = -(-len(found) // count) or 1
    return [f"{folder}/{stem}{found[stem]}" for stem in list(found)[::step]]


def _voc(root: str, split: str | None) -> Truth:
    xml_folder = f"{root}/Annotations"
    xmls = _find(xml_folder, ".xml")
    # DAVIS has VOC's layout, with masks in place of the XML.
    for name in voc.MASK_FOLDERS if xmls else (*voc.MASK_FOLDERS, "Annotations"):
        mask_folder = f"{root}/{name}"
        if masks := _find(mask_folder, ".png"):
            break
    if not (masks or xmls) and files.is_folder(f"{root}/SegmentationClass"):
        cause = "has masks of classes, which do not tell objects apart, and no SegmentationObject"
        raise files.refusal(root, f"{cause}; to take each class as one, name the folder of PNGs")
    whole = voc.Split(list(masks or xmls), segmented=True)
    stems, segmented = whole if split is None else voc.read_split(root, split, masks | xmls)
    has_masks = any(stem in masks for stem in stems) if segmented else masks.keys() >= set(stems)
    names = [stem for stem in dict.fromkeys(stems) if stem in (masks if has_masks else xmls)]
    from_zero = not has_masks and _counts_from_zero(xml_folder, xmls)
    in_voc_root = mask_folder != xml_folder

    def label(index: int) -> Label:
        stem = names[index]
        xml = f"{xml_folder}/{stem}{xmls[stem]}" if stem in xmls else None
        if has_masks or xml is None:
            return MaskLabel(f"{mask_folder}/{stem}{masks[stem]}", in_voc_root, xml)
        return XmlLabel(xml, from_zero)

    return Truth(root, has_masks, names, label)


def _folder(root: str) -> Truth:
    """XML and JSON files are saved beside their images, so the PNGs beside them are no masks."""
    found = files.walk(root, {".xml", ".json", *images.EXTENSIONS})
    if xmls := _by_stem(found, ".xml"):
        return _xml_folder(root, xmls)
    json_files = [name for name in found if files.extension(name) == ".json"]
    if example := first_in_sa1b_form(root, json_files):
        return _sa1b_folder(root, json_files, example)
    pictures = _without_photos([name for name in found if files.extension(name) != ".json"])
    masks = next(filter(None, (_by_stem(pictures, *kind) for kind in _MASK_EXTENSIONS)), {})
    if json_files and not _by_stem(pictures, *_MASK_EXTENSIONS[0], *_MASK_EXTENSIONS[1]):
        cause = f"{json_files[0]} is not in SA-1B's form; if it is a COCO file, name it itself"
        raise files.refusal(root, f"no truth found: {cause}, and else export the labels as COCO")
    folder, _, stem = next(iter(masks), "").rpartition("/")
    if folder and stem == "0" and files.is_file(f"{root}/{folder}/metadata.csv"):
        raise files.refusal(root, "has a PNG for each of SAM's masks; run it with --convert-to-rle")
    return _mask_folder(root, masks)


def _without_photos(pictures: list[str]) -> list[str]:
    """Where masks lie beside their photos, as a_mask.png beside a.png, the masks alone."""
    stems = [posixpath.splitext(name)[0] for name in pictures]
    masks = {
        name: _MASK_SUFFIX.sub("", stem)
        for name, stem in zip(pictures, stems, strict=True)
        if _MASK_SUFFIX.search(stem)
    }
    pair_count = len(set(masks.values()).intersection(stems))
    return list(masks) if 3 * pair_count >= len(pictures) else pictures


def _xml_folder(root: str, xmls: dict[str, str]) -> Truth:
    names, from_zero = list(xmls), _counts_from_zero(root, xmls)

    def label(index: int) -> Label:
        return XmlLabel(f"{root}/{names[index]}{xmls[names[index]]}", from_zero)

    return Truth(root, False, names, label)


def _counts_from_zero(folder: str, xmls: dict[str, str]) -> bool:
    """One tool wrote the whole set, so one file that counts from 0 shows that all do."""
    count = _SAMPLED_XMLS if files.is_local(folder) else _SAMPLED_XMLS_REMOTELY
    for url in _sample(folder, xmls, count):
        with suppress(RegionmillError):  # a bad file gets its error when it is loaded
            if voc.read_xml(url).counts_from_zero:
                return True
    return False


def _mask_folder(root: str, masks: dict[str, str]) -> Truth:
    images_of = {stem: _MASK_SUFFIX.sub("", stem) for stem in masks if _MASK_SUFFIX.search(stem)}
    names = list(masks)
    on_white = mask_files.drawn_on_white(_sample(root, masks, _SAMPLED_MASKS))

    def label(index: int) -> Label:
        return MaskLabel(f"{root}/{names[index]}{masks[names[index]]}", white_background=on_white)

    def alias(stem: str) -> str:
        short = images_of.get(stem, stem)
        return stem if short in masks else short

    aliases = [alias(stem) for stem in names] if images_of else None
    return Truth(root, True, names, label, aliases=aliases)


def first_in_sa1b_form(root: str, json_files: list[str]) -> str | None:
    """One of the first few of a folder's files that is in SA-1B's form, if any is."""
    for name in json_files[:_SAMPLED_MASKS]:
        with suppress(RegionmillError):
            if any(sa1b.read(f"{root}/{name}")):  # an empty list could be anything
                return name
    return None


def _sa1b_folder(root: str, json_files: list[str], example: str) -> Truth:
    def stated_name(path: str) -> str:
        return sa1b.image_name(path, sa1b.read(f"{root}/{path}").image)

    def without_extension(name: str) -> str:
        return posixpath.splitext(name)[0] if files.extension(name) in images.EXTENSIONS else name

    # Files are named after their images, as a rule, and then they need not be read for it.
    names = [path[: -len(".json")] for path in json_files]
    exported = export_index.read(root)
    if exported is not None:
        key_of = {row.name: row.key for row in exported.rows}
        names = [key_of.get(path, name) for path, name in zip(json_files, names, strict=True)]
    elif without_extension(stated_name(example)) != without_extension(example[: -len(".json")]):
        names = [stated_name(path) for path in json_files]

    def label(index: int) -> Label:
        return Sa1bLabel(f"{root}/{json_files[index]}")

    # SAM reads images with OpenCV, which turns them upright.
    orientation = "upright" if exported is None else exported.orientation
    return Truth(root, True, names, label, orientation=orientation)
