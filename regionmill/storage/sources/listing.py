"""Tell what kind of source a user named, and list its images."""

from __future__ import annotations

import posixpath
import re
from collections import Counter

import numpy as np

from regionmill.storage import coco, files, images, voc
from regionmill.storage.files import Location
from regionmill.storage.sources import path_list, tars
from regionmill.storage.sources.source import Known, Origin, Source


def open_source(
    location: Location,
    *,
    split: str | None = None,
    images: Location | None = None,
    known: Known | None = None,
) -> Source:
    """List the images at a path or URL.

    `split` chooses among a VOC root's images. `images` names the folder that holds the files of a
    COCO data set, a VOC root or a list, where that is not the usual one. `known` spares a rerun
    from reading through all its tars again.
    """
    url = files.normalize(location)
    folder = None if images is None else files.normalize(images)
    if folder is not None and not files.is_folder(folder):
        raise files.refusal(folder, "no such folder of images")
    source = _list(url, split, folder, known)
    if folder is not None and source.origin.root != folder:
        raise files.refusal(url, "--images is only for a COCO file, a VOC root or a list of paths")
    _check_keys(url, source.keys)
    return source


def _list(url: str, split: str | None, folder: str | None, known: Known | None) -> Source:
    if files.is_folder(url):
        return _voc(url, split, folder) if voc.is_root(url) else _folder(url, known)
    if not files.is_file(url):
        if re.search(r"[*?\[{]", url):
            return tars.list_pattern(url, known)
        raise files.refusal(url, "no such file or folder")
    root, name = posixpath.split(url)
    extension = files.extension(name)
    if extension == ".json":
        return _coco(url, folder)
    if extension == ".tar":
        return tars.list_archives(root, [name], known)
    if extension in images.EXTENSIONS:
        return Source.numbered(Origin("folder", root), [name])
    if extension in (".gz", ".tgz", ".bz2", ".xz", ".zst", ".zip", ".7z", ".rar"):
        raise files.refusal(url, "only a plain .tar can be read in place; unpack this archive")
    origin = Origin("list", folder or root)
    return Source.numbered(origin, path_list.read(url, origin))


def _folder(root: str, known: Known | None) -> Source:
    names = files.walk(root, images.EXTENSIONS | {".tar"})
    archives = [name for name in names if files.extension(name) == ".tar"]
    if not archives:
        return Source.numbered(Origin("folder", root), names)
    if len(archives) == len(names):
        return tars.list_archives(root, archives, known)
    loose = [name for name in names if files.extension(name) != ".tar"]
    if len(loose) < len(archives):  # shards with a stray picture, rather than unpacked archives
        cause = f"holds both tar archives and images ({loose[0]}); for the tars, name {root}/*.tar"
        raise files.refusal(root, cause)
    return Source.numbered(Origin("folder", root), loose)


def _voc(root: str, split: str | None, folder: str | None) -> Source:
    folder = folder or f"{root}/JPEGImages"
    found = [posixpath.splitext(name) for name in files.walk(folder, images.EXTENSIONS)]
    suffixes = [suffix for suffix, _ in Counter(suffix for _, suffix in found).most_common()]
    stems = [stem for stem, _ in found]
    keys = stems if split is None else voc.read_split(root, split, set(stems)).stems
    if keys and set(stems).isdisjoint(keys):
        raise files.refusal(folder, f"holds no image of the split {split}, such as {keys[0]}")
    return Source.numbered(Origin("voc", folder, suffixes), keys)


def _coco(url: str, folder: str | None) -> Source:
    listed, _, categories = coco.read_dataset(url, annotations=False)
    origin = Origin("coco", folder or _coco_folder(url, listed[0].file_name))
    ids = [image.id for image in listed]
    if not all(isinstance(image_id, int) for image_id in ids):
        ids = list(range(len(listed)))
    keys = [image.file_name for image in listed]
    return Source(origin, keys, np.array(ids, np.int64), None, coco.least_category(categories))


def _coco_folder(url: str, file_name: str) -> str:
    """COCO's own layout, else where labelling tools put the images: by the file, or in images/."""
    here, name = posixpath.split(url)
    above, part = posixpath.dirname(here), posixpath.splitext(name)[0].split("_", 1)[-1]
    usual = f"{above}/{part}"
    if files.is_folder(usual) and posixpath.basename(here) == "annotations":
        return usual
    for folder in (
        here,
        f"{here}/images",
        f"{here}/data",
        f"{above}/images/{part}",
        f"{above}/images",
    ):
        if files.is_file(Origin("coco", folder).url(file_name)):
            return folder
    raise files.refusal(url, f"its images are not in {usual}; name their folder with --images")


def _check_keys(url: str, keys: list[str]) -> None:
    if not keys:
        raise files.refusal(url, "no images found")
    if len(set(keys)) < len(keys):
        raise files.refusal(url, f"lists {Counter(keys).most_common(1)[0][0]!r} more than once")
    for key in keys:
        if not key.isascii() and re.search("[\ud800-\udfff]", key):
            raise files.refusal(url, f"the name {key!a} is not UTF-8; rename that file")
