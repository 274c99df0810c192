"""Each image's class: from the source's labels, or else from its folder, as in ImageFolder."""

import re
from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from regionmill.storage.store.reader import Store

_ARCHIVE = re.compile(r"\.(tar|zip|parquet)$", re.IGNORECASE)


def classes_of(store: Store) -> tuple[list[str], np.ndarray]:
    """Return the class names, and for each position its index among them, or -1."""
    if store.classes is not None:
        return list(store.classes.names), store.classes.indices
    if store.origin.kind == "parquet":  # its files are no classes
        return [], np.full(len(store), -1, np.int32)
    return class_folders(store.keys)


def class_folders(keys: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """Return the sorted class names, and each key's index among them: -1 outside a class folder.

    The classes are the first level of folders at which the keys differ. An archive counts as one.
    """
    numbers: dict[str, int] = {}
    folders = (key.replace("\\", "/").rpartition("/")[0] for key in keys)
    folder_of_key = np.fromiter((numbers.setdefault(f, len(numbers)) for f in folders), np.int32)

    paths = [folder.split("/") for folder in numbers]
    first, last = min(paths), max(paths)  # what these two share, all share
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    level = len(list(shared)) - (len(paths) == 1)

    names = [_ARCHIVE.sub("", path[level]) if level < len(path) else "" for path in paths]
    classes = sorted(set(names) - {""})
    indices = {name: index for index, name in enumerate(classes)}
    return classes, np.array([indices.get(name, -1) for name in names], np.int32)[folder_of_key]
