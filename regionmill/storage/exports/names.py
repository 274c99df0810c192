"""What an image is called in an export: its id, its own file, its key for MMDetection."""

import posixpath
import re
from collections.abc import Iterable

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage.sources import Origin

IDS = ("store", "stem", "digits")


def stem_id(origin: Origin, key: str, as_number: bool) -> int | str:
    """The id that Detectron2 gives a VOC image, or as a number the one that wetectron does."""
    stem = posixpath.splitext(posixpath.basename(origin.path(key)))[0]
    if not as_number:
        return stem
    digits = re.sub(r"\D", "", stem)
    if not digits:
        raise RegionmillError(f"--ids digits: the name of {key} has no digit")
    return int(digits)


def own_file(origin: Origin, key: str) -> str:
    """The image's path without its extension, made to stay inside the output folder."""
    parts = re.split(r"[/\\]", origin.path(key).rpartition("://")[2])
    inside = "/".join(part for part in parts if part not in ("", "."))
    # Without leading dots, no part leads upwards, or is hidden from the tools that list the folder.
    visible = re.sub(r"(?<![^/])\.+", lambda dots: "_" * len(dots[0]), inside)
    return posixpath.splitext(visible)[0]


def mmdet_key(origin: Origin, key: str) -> str:
    """The last folder and the file name, which is all that MMDetection looks an image up by."""
    name = origin.unpacked(key).replace("\\", "/")
    return "/".join(posixpath.normpath(posixpath.join(origin.root, name)).split("/")[-2:])


def repeated(names: Iterable[object]) -> list[int]:
    """The positions of the names that occur more than once, equal ones side by side."""
    hashes = np.fromiter((hash(str(name)) for name in names), np.int64)
    order = np.argsort(hashes, kind="stable")
    equal_neighbours = np.diff(hashes[order]) == 0
    equals_next = np.append(equal_neighbours, False)
    equals_previous = np.append(False, equal_neighbours)
    return order[equals_next | equals_previous].tolist()
