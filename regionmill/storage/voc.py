"""PASCAL VOC's folder layout, split files and XML. ILSVRC's boxes use the same XML."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Container
from itertools import takewhile
from typing import NamedTuple
from xml.etree import ElementTree

from regionmill.storage import files, images


class Split(NamedTuple):
    stems: list[str]
    segmented: bool  # whether its images are meant to have masks


class XmlObject(NamedTuple):
    name: str
    difficult: bool
    box: tuple[float, float, float, float]  # half-open and from 0, where the file counts from 1


class Xml(NamedTuple):
    size: tuple[int, int] | None  # height and width, where the file gives them
    objects: list[XmlObject]


def is_root(url: str) -> bool:
    def has(*names: str) -> bool:
        return any(files.is_folder(f"{url}/{name}") for name in names)

    return has("SegmentationObject") or (has("JPEGImages") and has("ImageSets", "Annotations"))


def read_split(root: str, split: str, present: Container[str]) -> Split:
    """A split by its name (`val`, `Main/val`) or by the path of its file.

    `present` has the stems that exist, which tells a title or header from an image.
    """
    sets, name = f"{root}/ImageSets", split.removesuffix(".txt") + ".txt"
    places = [f"{sets}/Segmentation/{name}", f"{sets}/Main/{name}", files.resolve(sets, name)]
    url = next(filter(files.is_file, [*places, files.normalize(split)]), None)
    if url is None:
        known = files.walk(sets, {".txt"}) if files.is_folder(sets) else []
        names = sorted({posixpath.basename(file)[:-4] for file in known}, key=lambda n: (len(n), n))
        raise files.refusal(
            root, f"no split named {split}; it has {', '.join(names[:8]) or 'none'}"
        )
    stems = [stem for line in files.read_lines(url) if (stem := _stem_in(line))]
    top = stems[: min(files.MAX_HEADINGS, len(stems) - 1)]
    headings = takewhile(lambda s: s not in present and not re.fullmatch(r"\S*\d\S*", s), top)
    del stems[: len(list(headings))]
    if not stems:
        raise files.refusal(url, "lists no images")
    return Split(stems, segmented=not url.startswith(f"{sets}/Main/"))


def _stem_in(line: str) -> str:
    """A class's split file adds 1, 0 or -1 to each stem, and -1 says that the class is absent."""
    stem, *flag = line.rsplit(maxsplit=1)
    if line.startswith("#") or flag == ["-1"]:
        return ""
    stem = (stem if flag in (["1"], ["0"]) else line).strip("\"',; \t")
    return posixpath.splitext(stem)[0] if files.extension(stem) in images.EXTENSIONS else stem


def read_xml(url: str) -> Xml:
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
    return Xml((height, width) if height > 0 and width > 0 else None, objects)


def _object(element: ElementTree.Element) -> XmlObject:
    x0, y0, x1, y1 = (_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    (x0, x1), (y0, y1) = sorted((x0, x1)), sorted((y0, y1))
    name = element.findtext("name") or ""
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true", "yes")
    return XmlObject(name, difficult, (max(x0 - 1, 0), max(y0 - 1, 0), x1, y1))


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    text = (element.findtext(path) or "").strip() or default
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"<{path}> should be a number, not {text!r}" if text else f"no <{path}>")
