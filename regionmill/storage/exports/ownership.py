"""Which files an export may replace: those that an earlier export's index lists, and no others."""

import os
import posixpath
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from regionmill.storage import files
from regionmill.storage.exports import index
from regionmill.storage.threads import map_ahead

_EXTENSIONS = {".json", ".txt", ".jpg", ".jpeg", ".png", ".tar"}  # in exported folders
_RANK = re.compile(r"_\d+(\.\w+)$")
_THREADS = 16


def check_output(out: str, is_folder: bool, header: index.Header) -> None:
    """Raise if `out` holds anything but an export in this format of this store or its images."""
    if is_folder and files.is_file(out):
        raise files.refusal(out, f"is a file, but --format {header.format} writes a folder")
    if not is_folder and files.is_folder(out):
        raise files.refusal(out, f"is a folder, but --format {header.format} writes a file")

    url = index.location(out, is_folder)
    with files.refusing(out):
        earlier = index.read_header(url)
        if earlier is None and files.exists(url):
            raise files.refusal(url, "is no export's index: remove it, or choose another name")
        if _is_unused(out, is_folder):
            return
        if earlier and _same_export(earlier, header) and index.describes(earlier, out):
            return
    cause = f"holds something other than a {header.format} export of these images"
    raise files.refusal(out, f"{cause}: remove it, or choose another name")


def _is_unused(out: str, is_folder: bool) -> bool:
    if is_folder:
        return all(map(files.is_partial, files.names(out)))
    return not files.exists(out)


def _same_export(earlier: index.Header, header: index.Header) -> bool:
    same_images = earlier.is_from(header.store, header.list_digest, header.root)
    return same_images and earlier.format == header.format


def clear_folder(out: str, planned: Iterable[index.Row]) -> None:
    """Delete the files of the earlier export in `out`, and leave the user's own.

    Raises, before it deletes any, if the user has edited one of them, or if the rows `planned`
    would replace one of the user's.
    """
    earlier = index.read(out)
    if earlier is None:
        return
    present = files.walk(out, _EXTENSIONS)
    listed = _names(earlier.rows)
    own = {name for name in present if _is_among(name, listed)}
    _check_not_replaced(out, set(present) - own, planned)
    _check_not_edited(out, [row for row in earlier.rows if row.name in own])

    unfinished = replace(earlier.header, finished=False)
    lines = (row.line(earlier.orientation) for row in earlier.rows)
    index.write(index.location(out, True), unfinished, lines)
    for _ in map_ahead(files.remove, (files.join(out, name) for name in own), _THREADS):
        pass
    if files.is_local(out):
        _remove_empty_folders(out, {posixpath.dirname(name) for name in listed})


def _check_not_replaced(out: str, users_files: set[str], planned: Iterable[index.Row]) -> None:
    wanted = {name.casefold() for name in _names(planned)}  # a disk may ignore letter case
    for name in sorted(users_files):
        if _is_among(name.casefold(), wanted):
            raise files.refusal(
                files.join(out, name),
                "is not from the earlier export, and this one would replace it: move it, or "
                "choose another folder",
            )


def _check_not_edited(out: str, rows: Iterable[index.Row]) -> None:
    """Raise if an image's labels differ from those that were exported: people correct them."""

    def check(row: index.Row) -> None:
        url = files.join(out, row.name)
        if zlib.crc32(files.read(url)) != row.crc32:
            raise files.refusal(
                url,
                "has been edited since the earlier export, and this one would delete it: move it, "
                "or choose another folder",
            )

    for _ in map_ahead(check, (row for row in rows if row.crc32 is not None), _THREADS):
        pass


def _names(rows: Iterable[index.Row]) -> set[str]:
    return {name for row in rows for name in (row.name, *row.files)}


def _is_among(name: str, names: set[str]) -> bool:
    """Until an image's crops are written, its row has one name for all, with `*` for the rank."""
    return name in names or _RANK.sub(r"_*\1", name) in names


def _remove_empty_folders(out: str, folders: set[str]) -> None:
    for folder in sorted(folders, reverse=True):  # the inner ones first
        if posixpath.isabs(folder) or ".." in folder.split("/"):
            continue  # an index that was edited
        files.remove_partial_files(files.join(out, folder))
        with suppress(OSError):  # it stops at the first that holds a file, at the latest at `out`
            os.removedirs(files.join(out, folder))
