"""Which files an export may replace: those that an earlier export's index lists, and no others."""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from regionmill.storage import files
from regionmill.storage.exports import index
from regionmill.storage.threads import map_ahead

_EXTENSIONS = {".json", ".txt", ".jpg", ".jpeg", ".png", ".tar"}  # in exported folders
_RANK = re.compile(r"_\d+(\.\w+)$")
_THREADS = 16
_NAMED = 3  # files, in a message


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
        if earlier and _same_export(earlier, header):
            if _file_was_edited(out, earlier):
                cause = "has been edited or replaced since it was exported"
                raise files.refusal(out, f"{cause}: move it, or choose another name")
            return
    cause = f"holds something other than a {header.format} export of these images"
    raise files.refusal(out, f"{cause}: choose another name, or move it away")


def _is_unused(out: str, is_folder: bool) -> bool:
    if is_folder:
        return all(map(files.is_partial, files.names(out)))
    return not files.exists(out)


def _same_export(earlier: index.Header, header: index.Header) -> bool:
    same_images = earlier.is_from(header.store, header.list_digest, header.root)
    same_place = bool(header.relative_store) and earlier.relative_store == header.relative_store
    moved_together = same_place and earlier.list_digest == header.list_digest
    return (same_images or moved_together) and earlier.format == header.format


def _file_was_edited(out: str, earlier: index.Header) -> bool:
    if not index.describes(earlier, out):
        return True
    return earlier.checksum is not None and earlier.checksum != index.checksum(out)


def clear_folder(out: str, planned: Iterable[index.Row]) -> None:
    """Delete the files of the earlier export in `out`, and leave the user's own.

    Raises, before it deletes any, if the user has edited or moved one of them, or if the rows
    `planned` would replace one of the user's.
    """
    earlier = index.read(out)
    if earlier is None:
        return
    present = files.walk(out, _EXTENSIONS)
    listed = _names(earlier.rows)
    own = {name for name in present if _is_among(name, listed)}
    users_files = set(present) - own
    _check_not_replaced(out, users_files, planned)
    _check_not_edited(out, own, earlier.rows)
    if earlier.finished:
        _check_not_moved(out, users_files, missing=listed - own)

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


def _check_not_edited(out: str, own: set[str], rows: Iterable[index.Row]) -> None:
    exported: dict[str, int] = {}
    for row in rows:
        exported.update(zip(row.own_files, row.checksums, strict=False))
    names = sorted(own & exported.keys())
    checksums = map_ahead(index.checksum, (files.join(out, name) for name in names), _THREADS)
    edited = [name for name, now in zip(names, checksums, strict=True) if now != exported[name]]
    if edited:
        raise files.refusal(
            out,
            f"this export would delete what has been edited since the earlier one: {_few(edited)}. "
            "Choose another folder, or move those files out of it",
        )


def _check_not_moved(out: str, users_files: set[str], missing: set[str]) -> None:
    """An image that was moved to `val` would come back into `train`, and be in both."""
    base_names = {posixpath.basename(name) for name in missing}
    moved = sorted(name for name in users_files if posixpath.basename(name) in base_names)
    if moved:
        raise files.refusal(
            out,
            f"this export would write again what has been moved since the earlier one: "
            f"{_few(moved)}. Choose another folder, or move those files out of it",
        )


def _few(names: list[str]) -> str:
    shown = ", ".join(names[:_NAMED])
    return shown if len(names) <= _NAMED else f"{shown} and {len(names) - _NAMED:,} more"


def _names(rows: Iterable[index.Row]) -> set[str]:
    return {name for row in rows for name in row.own_files}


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
