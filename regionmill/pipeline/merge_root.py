"""Find one root for the images of several stores, and their keys under it."""

import posixpath
from collections.abc import Sequence

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.sources import Origin
from regionmill.storage.store.image_list import ImageList
from regionmill.storage.store.reader import Store

_FILE_KINDS = {"folder", "list", "coco"}  # in these, a key is a file's path from the root


def common_origin(stores: Sequence[Store]) -> tuple[Origin, list[str]]:
    """Return where all the images lie, and what each store's keys need in front to lead there.

    Raises
    ------
    RegionmillError
        If no one origin could find them all.
    """
    origins = [store.origin for store in stores]
    kinds = {origin.kind for origin in origins}
    if len(kinds) > 1 and not kinds <= _FILE_KINDS:
        cause = f"its images come from sources of different kinds: {' and '.join(sorted(kinds))}"
        raise RegionmillError(f"one store cannot hold them all, since {cause}")
    kind = origins[0].kind if len(kinds) == 1 else "list"

    roots = [store.origin.root for store in stores if _needs_root(store)] or [origins[0].root]
    roots = list(dict.fromkeys(roots))
    root = _common_folder(roots)
    prefixes = [f"{origin.root[len(root) + 1 :]}/".lstrip("/") for origin in origins]

    is_a_folder = bool(root.rpartition("://")[2]) and not root.endswith(":/")
    # A key tells its archive by the extension, so no folder before that may have the same one.
    looks_packed = origins[0].packed and f".{kind}/" in "".join(prefixes).lower()
    if len(roots) > 1 and (looks_packed or not is_a_folder):
        places = " and ".join(map(files.redact, roots[:2]))
        raise RegionmillError(
            f"the images in {places} have no common root, so the loaders could not find them all; "
            "move them under one folder, and repeat each store's `run` there first"
        )
    suffixes = dict.fromkeys(suffix for origin in origins for suffix in origin.suffixes)
    return Origin(kind, root, list(suffixes)), prefixes


def rerooted(store: Store, prefix: str) -> ImageList:
    """Return a store's list of images, with `prefix` in front of its relative keys."""
    images = ImageList.read(store.listed)
    if prefix:
        images.keys = [key if _is_absolute(key) else prefix + key for key in images.keys]
    return images


def merged_levels(stores: Sequence[Store], prefixes: Sequence[str]) -> int:
    """Return how many folders at the start of the merged keys are no classes.

    Stores of `2024/cat/` and `2024/dog/`, and of the same in `2025/`, keep their own classes. If a
    store has a single folder, as one of `cat/` has, then that folder is its class.
    """
    levels = set()
    for store, prefix in zip(stores, prefixes, strict=True):
        folders = set(map(posixpath.dirname, store.keys))
        if len(folders) < 2 or any(map(_is_absolute, folders)):
            return 0
        levels.add(prefix.count("/") + store.manifest.merged_levels)
    return levels.pop() if len(levels) == 1 else 0


def _common_folder(urls: Sequence[str]) -> str:
    """`posixpath.commonpath` would lose the second slash of "s3://"."""
    shared = []
    for names in zip(*(url.split("/") for url in urls), strict=False):
        if len(set(names)) > 1:
            break
        shared.append(names[0])
    return "/".join(shared)


def _needs_root(store: Store) -> bool:
    return store.origin.kind != "list" or not all(map(_is_absolute, store.keys))


def _is_absolute(key: str) -> bool:
    return key.startswith("/") or "://" in key
