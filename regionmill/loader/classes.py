"""Class indices from the folders in the keys, as torchvision's ImageFolder numbers them."""

from collections.abc import Iterable
from itertools import takewhile

import numpy as np


def class_folders(keys: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """The sorted class names, and each key's index among them: -1 outside any class folder.

    The classes are the first level of folders at which the keys differ. A tar counts as a folder.
    """
    numbers: dict[str, int] = {}
    folders = (key.replace("\\", "/").rpartition("/")[0] for key in keys)
    folder_of_key = np.fromiter((numbers.setdefault(f, len(numbers)) for f in folders), np.int32)
    paths = [folder.split("/") for folder in numbers]
    first, last = min(paths), max(paths)  # what these two share, all share
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    level = len(list(shared)) - (len(paths) == 1)
    names = [path[level].removesuffix(".tar") if level < len(path) else "" for path in paths]
    classes = sorted(set(names) - {""})
    indices = {name: index for index, name in enumerate(classes)}
    return classes, np.array([indices.get(name, -1) for name in names], np.int32)[folder_of_key]
