"""Which files an export may replace: those that an earlier export's index lists, and no others."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from regionmill.storage import files
from regionmill.storage.exports import index
from regionmill.storage.threads import map_ahead

_EXTENSIONS = {".json", ".txt", ".yaml", ".jpg", ".jpeg", ".png", ".tar"}  # in exported folders
_RANK = re.compile(r"_\d+(\.\w+)$")
_DELETING_THREADS = 16


def check_output(out: str, is_folder: bool, header: index.Header) -> None:
    """Raise if `out` holds anything but an export in this format of this store or its images."""
    if files.is_file(out) if is_folder else files.is_folder(out):
        wanted, found = ("folder", "file") if is_folder else ("file", "folder")
        raise files.refusal(out, f"is a {found}, but --format {header.format} writes a {wanted}")

    url = index.location(out, is_folder)
    with files.refusing(out):
        earlier = index.read_header(url)
        if earlier is None and files.exists(url):
            raise files.refusal(url, "is no export's index: remove it, or choose another name")
        if all(map(files.is_partial, files.names(out))) if is_folder else not files.exists(out):
            return
        if earlier and _same_export(earlier, header) and index.describes(earlier, out):
            return
    cause = f"holds something other than a {header.format} export of these images"
    raise files.refusal(out, f"{cause}: remove it, or choose another name")


def _same_export(earlier: index.Header, header: index.Header) -> bool:
    same_images = earlier.is_from(header.store, header.list_digest, header.root)
    return same_images and earlier.format == header.format


def clear_folder(out: str, planned: Iterable[index.Row], shared_files: Collection[str]) -> None:
    """Delete the files of the earlier export in `out`, and leave the user's own.

    Raises, before it deletes any, if the rows `planned` would replace one of the user's.
    """
    earlier = index.read(out)
    if earlier is None:
        return
    present = files.walk(out, _EXTENSIONS)
    listed = _names(earlier.rows) | set(shared_files)
    own = {name for name in present if _is_among(name, listed)}

    # A folder may be on a disk that ignores letter case.
    wanted = {name.casefold() for name in _names(planned)}
    for name in present:
        if name not in own and _is_among(name.casefold(), wanted):
            cause = "is not from the earlier export, and this one would replace it"
            raise files.refusal(
                files.join(out, name), f"{cause}: move it, or choose another folder"
            )

    unfinished = replace(earlier.header, finished=False)
    lines = (row.line(earlier.orientation) for row in earlier.rows)
    index.write(index.location(out, True), unfinished, lines)
    for _ in map_ahead(files.remove, (files.join(out, name) for name in own), _DELETING_THREADS):
        pass
    if files.is_local(out):
        _remove_empty_folders(out, {posixpath.dirname(name) for name in listed})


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
