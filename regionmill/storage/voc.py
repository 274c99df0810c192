"""PASCAL VOC's folder layout, split files and XML. ILSVRC's boxes use the same XML."""

from __future__ import annotations

import math
import os
import posixpath
import re
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

from regionmill.errors import RegionmillError
from regionmill.storage import files, images

# Older versions of labelme keep arrays in the first, and the pictures in the second.
MASK_FOLDERS = ("SegmentationObject", "SegmentationObjectPNG")
_LOOKS_LIKE_A_STEM = re.compile(r"\S*\d\S*")  # one word with a digit


class Split(NamedTuple):
    stems: list[str]
    segmented: bool  # whether its images are meant to have masks


class XmlObject(NamedTuple):
    name: str
    difficult: bool
    box: tuple[float, float, float, float]  # xmin, ymin, xmax, ymax, as written


class Xml(NamedTuple):
    size: tuple[int, int] | None  # height and width, where the file gives them
    objects: list[XmlObject]
    counts_from_zero: bool  # whether the file shows that it does; VOC itself counts from 1

    def boxes(self, from_zero: bool = False) -> list[tuple[float, float, float, float]]:
        """Return half-open boxes from 0. `from_zero` is what its set's other files have shown."""
        first = 0 if from_zero or self.counts_from_zero else 1
        corners = (entry.box for entry in self.objects)
        return [(max(x0 - first, 0), max(y0 - first, 0), x1, y1) for x0, y0, x1, y1 in corners]


def is_root(url: str) -> bool:
    """Return whether a folder has VOC's layout, or the part of it that labelling tools write."""
    if _has(url, "SegmentationObject"):
        return True
    others = "ImageSets", "Annotations", "SegmentationClass", "SegmentationClassPNG"
    return _has(url, "JPEGImages") and _has(url, *others)


def has_labels(url: str) -> bool:
    """Return whether a folder has VOC's layout for its labels, wherever its images are."""
    return is_root(url) or _has(url, "Annotations")


def _has(url: str, *folders: str) -> bool:
    return any(files.is_folder(f"{url}/{name}") for name in folders)


def share_split(split: str | None, source: object, truth: object) -> tuple[str | None, str | None]:
    """Return the split for the source and that for the truth: None for one that has no splits.

    A split that the truth does not take goes to the source, which refuses it if it has none.
    """
    if split is None:
        return None, None
    in_source = isinstance(source, str | os.PathLike) and is_root(files.normalize(source))
    in_truth = isinstance(truth, str | os.PathLike) and has_labels(files.normalize(truth))
    if not in_truth:
        return split, None
    return split if in_source else None, split


def no_splits(split: str, location: files.Location) -> RegionmillError:
    """Return the error for a split that does not apply."""
    cause = f"a split needs a VOC root or Parquet files, so {split!r} would choose nothing"
    return files.refusal(os.fspath(location), cause)


def read_split(root: str, split: str, present: Container[str]) -> Split:
    """Read a split by its name (`val`, `Main/val`) or by the path of its file.

    `present` has the stems that exist, which tells a title or header from an image.
    """
    sets, name = f"{root}/ImageSets", split.removesuffix(".txt") + ".txt"
    places = [f"{sets}/Segmentation/{name}", f"{sets}/Main/{name}", files.resolve(sets, name)]
    url = next(filter(files.is_file, [*places, files.normalize(split)]), None)
    if url is None:
        raise files.refusal(root, f"no split named {split}; it has {_some_splits(sets)}")
    stems = list(filter(None, map(_stem_in, files.read_lines(url))))
    for _ in range(min(files.MAX_HEADINGS, len(stems) - 1)):
        if stems[0] in present or _LOOKS_LIKE_A_STEM.fullmatch(stems[0]):
            break
        del stems[0]  # a title or a header
    if not stems:
        raise files.refusal(url, "lists no images")
    return Split(stems, segmented=not url.startswith(f"{sets}/Main/"))


def _some_splits(sets: str) -> str:
    """Name a few splits for a message: the shortest, since the others are those of one class."""
    paths = files.walk(sets, {".txt"}) if files.is_folder(sets) else []
    names = sorted({posixpath.splitext(posixpath.basename(path))[0] for path in paths})
    return ", ".join(sorted(names, key=len)[:8]) or "none"


def _stem_in(line: str) -> str:
    """Return the stem that a line of a split names, or "" for none.

    A class's split file adds 1, 0 or -1 to each stem, and -1 says that the class is absent.
    """
    stem, *flag = line.rsplit(maxsplit=1)
    if line.startswith("#") or flag == ["-1"]:
        return ""
    stem = (stem if flag in (["1"], ["0"]) else line).strip("\"',; \t")
    return posixpath.splitext(stem)[0] if files.extension(stem) in images.EXTENSIONS else stem


def read_xml(url: str) -> Xml:
    """Read one image's size and objects."""
    try:
        root = ElementTree.fromstring(files.read_or_refuse(url).lstrip(b" \t\r\n"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise files.refusal(url, f"not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation" and root.find("object") is None:
        raise files.refusal(url, f"not a VOC annotation: it starts with <{root.tag}>")
    try:
        height, width = (int(_number(root, f"size/{side}", "0")) for side in ("height", "width"))
        objects = [_object(element) for element in root.findall("object")]
    except ValueError as error:
        raise files.refusal(url, error) from None
    size = (height, width) if height > 0 and width > 0 else None
    # Datumaro and labelme write every corner as a decimal, measured from the image's edge.
    corners = [corner.text or "" for corner in root.iterfind("object/bndbox/*")]
    all_decimal = bool(corners) and all("." in corner for corner in corners)
    touches_zero = any(min(entry.box) < 1 for entry in objects)
    return Xml(size, objects, all_decimal or touches_zero)


def _object(element: ElementTree.Element) -> XmlObject:
    x0, y0, x1, y1 = (_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    (x0, x1), (y0, y1) = sorted((x0, x1)), sorted((y0, y1))
    name = element.findtext("name") or ""
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true", "yes")
    return XmlObject(name, difficult, (x0, y0, x1, y1))


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    text = (element.findtext(path) or "").strip() or default
    if not text:
        raise ValueError(f"no <{path}>")
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise ValueError(f"<{path}> should be a number, not {text!r}")
