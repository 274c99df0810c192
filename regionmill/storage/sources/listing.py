"""Tell what kind of source a user named, and list its images."""

from __future__ import annotations

import logging
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from regionmill.storage import files, voc
from regionmill.storage.files import Location
from regionmill.storage.images import EXTENSIONS
from regionmill.storage.sources import datasets, folders, path_list, splits
from regionmill.storage.sources.archives import list_archives
from regionmill.storage.sources.origin import Origin
from regionmill.storage.sources.passed_over import (
    ARCHIVE_KINDS,
    COMPRESSED,
    OTHER_CONTAINERS,
    PassedOver,
)
from regionmill.storage.sources.source import Known, Source

SourceLike = Location | Iterable[Location]

_LONGEST_KEY = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")


def open_source(
    location: SourceLike,
    *,
    split: str | None = None,
    images: Location | None = None,
    known: Known | None = None,
) -> Source:
    """List the images of a source, and log what the listing passed over.

    Parameters
    ----------
    location : path, URL, or iterable of them
        A folder, a VOC root, a COCO file, a list file, an archive, a pattern, or the images' paths.
    split : str, optional
        Chooses among a VOC root's images, or among Parquet files. Any other source refuses it.
    images : path or URL, optional
        The folder that holds the files of a COCO data set, a VOC root or a list, where that is not
        the usual one.
    known : callable, optional
        Gives an earlier listing, which spares reading through unchanged tars again.

    Returns
    -------
    Source

    Raises
    ------
    RegionmillError
        If there are no images, an archive is damaged, or a name is repeated or cannot be stored.

    Examples
    --------
    >>> source = open_source("shards/{000..127}.tar")  # doctest: +SKIP
    >>> source.keys[0], len(source.read(0))  # doctest: +SKIP
    ('000.tar/00000.jpg', 48213)
    """
    folder = None if images is None else files.normalize(images)
    if folder is not None and files.extension(folder) in ARCHIVE_KINDS and files.is_file(folder):
        cause = "--images takes a folder; name this archive as the source, and its labels --truth"
        raise files.refusal(folder, cause)
    if folder is not None and files.can_list(folder) and not files.is_folder(folder):
        raise files.refusal(folder, "no such folder of images")

    passed_over = PassedOver()
    if isinstance(location, str | os.PathLike):
        name = files.normalize(location)
        source = _list(name, split, folder, passed_over, known)
    else:
        name = "the list of paths"
        origin = Origin("list", folder or files.normalize("."))
        source = _list_paths(name, origin, _as_keys(name, location), passed_over, known)
    if folder is not None and source.origin.root != folder:
        raise files.refusal(name, "--images is only for a COCO file, a VOC root or a list of paths")
    if source.origin.kind == "parquet":
        source = splits.choose(name, source, split)
    elif split is not None and source.origin.kind != "voc":
        raise voc.no_splits(split, name)
    if source.origin.kind in ("folder", "tar", "zip"):
        source = datasets.without_voc_masks(source, passed_over)

    lines = passed_over.lines()
    if not source.keys:
        raise files.refusal(name, "; ".join(["no images found", *lines]))
    _check_keys(name, source.keys)
    for line in lines:
        logging.getLogger(__name__).warning(f"{files.redact(name)}: {line}")
    return replace(source, passed_over=lines)


def _list(
    url: str, split: str | None, folder: str | None, passed_over: PassedOver, known: Known | None
) -> Source:
    if files.is_folder(url):
        if voc.is_root(url):
            return datasets.list_voc(url, split, folder, passed_over)
        return folders.list_folder(url, passed_over, known)
    if not files.is_file(url):
        if folders.WILDCARD.search(url):
            return folders.list_pattern(url, passed_over, known)
        advice = "" if files.can_list(url) else "; on a web server, name a list of URLs"
        raise files.refusal(url, f"no such file or folder{advice}")

    root, name = posixpath.split(url)
    extension = files.extension(name)
    if extension == ".json":
        return datasets.list_coco(url, folder)
    if extension in ARCHIVE_KINDS:
        return list_archives(root, [name], passed_over, known)
    if extension in EXTENSIONS:
        return Source.numbered(Origin("folder", root), [name])
    if extension in COMPRESSED | OTHER_CONTAINERS:
        cause = "only plain tar, zip and Parquet files can be read in place; unpack this archive"
        raise files.refusal(url, cause)
    origin = Origin("list", folder or root)
    return _list_paths(url, origin, path_list.read(url, origin, passed_over), passed_over, known)


def _as_keys(name: str, paths: Iterable[Location]) -> list[str]:
    try:
        return [os.fsdecode(path) for path in paths]
    except TypeError as error:
        raise files.refusal(name, f"a source is a path, a URL or a list of them: {error}") from None


def _list_paths(
    name: str, origin: Origin, keys: list[str], passed_over: PassedOver, known: Known | None
) -> Source:
    """List the images, or the archives of one kind, that a list names."""
    _check_keys(name, keys)  # before any is asked for
    extensions = set(map(files.extension, keys))
    if extensions.isdisjoint(ARCHIVE_KINDS):
        path_list.check_some_exist(name, origin, keys)
        return Source.numbered(origin, keys)
    if len(extensions) > 1:
        archive = next(key for key in keys if files.extension(key) in ARCHIVE_KINDS)
        cause = "a list names only images, or only archives of one kind"
        raise files.refusal(name, f"has {archive} among other files; {cause}")
    if all(origin.url(key) == files.join(origin.root, key) for key in keys):  # all are relative
        return list_archives(origin.root, list(map(posixpath.normpath, keys)), passed_over, known)
    urls = [files.normalize(origin.url(key)) for key in keys]
    root = urls[0]
    while root and not all(url.startswith(f"{root}/") for url in urls):
        root, _, _ = root.rpartition("/")
    if not root or root.endswith("/"):  # they share no folder, or not even a host
        return list_archives(origin.root, urls, passed_over, known)
    names = [url.removeprefix(f"{root}/") for url in urls]
    return list_archives(root, names, passed_over, known)


def _check_keys(name: str, keys: list[str]) -> None:
    """Refuse keys that a store could not keep, or could not tell apart."""
    for key in keys:
        if len(key) > _LONGEST_KEY:
            raise files.refusal(name, f"a name has {len(key):,} characters, too many for a file")
        if "\0" in key:
            raise files.refusal(name, f"the name {key!a} holds a NUL character")
        if not key.isascii() and _SURROGATE.search(key):
            raise files.refusal(name, f"the name {key!a} is not UTF-8; rename that file")
    files.refuse_credentials(keys)
    if len(set(keys)) < len(keys):
        [(repeated, _)] = Counter(keys).most_common(1)
        raise files.refusal(name, f"lists {repeated!r} more than once")
