"""Each image's class: from the source's labels, or else from its folder, as in ImageFolder."""

import re
from collections.abc import Iterable

import numpy as np

from regionmill.storage.store.reader import Store

_ARCHIVE = re.compile(r"\.(tar|zip|parquet)$", re.IGNORECASE)


def classes_of(store: Store) -> tuple[list[str], np.ndarray]:
    """Return the class names, and for each position its index among them, or -1."""
    if store.classes is not None:
        return list(store.classes.names), store.classes.indices
    if store.origin.kind == "parquet":  # its files are no classes
        return [], np.full(len(store), -1, np.int32)
    levels = store.manifest.merged_levels  # the folders that a merge put before the keys
    if levels:
        return class_folders(key.split("/", levels)[-1] for key in store.keys)
    return class_folders(store.keys)


def class_folders(keys: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """Return the sorted class names, and each key's index among them: -1 outside a class folder.

    The classes are the first level of folders at which the keys differ. An archive counts as one.
    """
    numbers: dict[str, int] = {}
    folders = (key.replace("\\", "/").rpartition("/")[0] for key in keys)
    folder_of_key = np.array([numbers.setdefault(folder, len(numbers)) for folder in folders])

    paths = [folder.split("/") for folder in numbers]
    level = _shared_levels(paths)
    if len(paths) == 1:  # all images lie in one folder, which is then their class
        level -= 1

    names = [_ARCHIVE.sub("", path[level]) if level < len(path) else "" for path in paths]
    classes = sorted(set(names) - {""})
    indices = {name: index for index, name in enumerate(classes)}
    class_of_folder = np.array([indices.get(name, -1) for name in names], np.int32)
    return classes, class_of_folder[folder_of_key]


def _shared_levels(paths: list[list[str]]) -> int:
    """Return how many leading folders all the paths have in common."""
    first, last = min(paths), max(paths)  # what these two share, all share
    level = 0
    while level < len(first) and first[level] == last[level]:
        level += 1
    return level
