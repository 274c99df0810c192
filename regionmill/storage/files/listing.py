"""What exists: the names in folders, and files' sizes and versions."""

import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

from regionmill.storage.files import remote, web
from regionmill.storage.files.locations import extension, is_hidden, is_junk, is_local, is_web
from regionmill.storage.files.messages import refusing
from regionmill.storage.threads import map_ahead

# What file systems call the detail that changes when a file is written again, the best first.
_VERSION_DETAILS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "created")
_STAT_THREADS, _LISTING_THREADS = 32, 8
_WORTH_A_LISTING = 50  # files wanted from one remote folder


class FileInfo(NamedTuple):
    """What a file system tells of a file without reading it."""

    size: int  # in bytes, or -1 if unknown
    version: int  # fits int64, and changes with the file's time or ETag; 0 if unknown


def can_list(url: str) -> bool:
    """Whether `names` can be trusted here. A web server need not list its folders."""
    return not is_web(url)


def exists(url: str) -> bool:
    """Whether there is a file or a folder. Raises `OSError` if the server fails to say."""
    return _type_of(url) is not None


def is_folder(url: str) -> bool:
    with refusing(url):
        return can_list(url) and _type_of(url) == "directory"


def is_file(url: str) -> bool:
    with refusing(url):
        return _type_of(url) == "file"


def stat(url: str) -> FileInfo:
    """Return a file's size and version. Links are followed."""
    if is_local(url):
        status = os.stat(url)
        # Tools such as `cp -p` restore the time of the last write, but cannot set the ctime. That
        # of a file with hard links says little, since each snapshot that links to it moves it.
        ctime = status.st_ctime_ns if status.st_nlink == 1 else 0
        return FileInfo(status.st_size, (status.st_mtime_ns + 3 * ctime) % 2**63)
    return _file_info(_details(url))


def stat_many(urls: Iterable[str]) -> Iterator[FileInfo | None]:
    """Yield each file's `stat`, in few requests.

    A missing file gives None. Any other failure gives an unknown size and version.
    """
    remaining = iter(urls)
    for url in remaining:
        if is_local(url):  # these stream past, however many they are
            yield _try_stat(url)
        else:
            yield from _stat_by_folder([url, *remaining])


def names(folder: str) -> list[str]:
    """Return the sorted names in a folder; none if it is missing."""
    try:
        paths = os.listdir(folder) if is_local(folder) else remote.call(folder, "ls", detail=False)
    except FileNotFoundError:
        return []
    except OSError:
        if can_list(folder):
            raise
        return []  # a web server that forbids listing
    return sorted(posixpath.basename(path) for path in paths if not path.endswith("/"))


def walk(root: str, extensions: Collection[str]) -> list[str]:
    """Return the sorted relative paths of the visible files under `root` with such an extension."""
    found = (name for name, _ in scan(root) if extension(name) in extensions)
    return sorted(name for name in found if not is_hidden(name))


def scan(root: str) -> Iterator[tuple[str, FileInfo | None]]:
    """Yield the relative path of each file under `root`, with its `stat` if the listing has it.

    Junk is left out. A hidden folder may be a huge cache, so it is not entered: its own path is
    yielded, with a closing slash.
    """
    with refusing(root):
        if is_local(root):
            yield from _scan_locally(root, "", frozenset())
        else:
            yield from _scan_remotely(root)


def glob(root: str, pattern: str) -> list[str]:
    """Return the sorted paths under `root` that match a pattern, relative to it."""
    fs, top = remote.filesystem(root)
    with refusing(root):
        matches = remote.retry(lambda: fs.glob(posixpath.join(top, pattern)), root)
    return sorted(match[len(top) :].lstrip("/") for match in matches)


def _type_of(url: str) -> str | None:
    """Return "file" or "directory", as fsspec names them, or None if there is nothing."""
    if is_local(url):
        if os.path.isdir(url):
            return "directory"
        return "file" if os.path.exists(url) else None
    try:
        return str(_details(url)["type"])  # fsspec's own `exists` answers False to a time-out
    except FileNotFoundError:
        return None


def _details(url: str) -> dict[str, Any]:
    return web.info(url) if is_web(url) else remote.call(url, "info")


def _file_info(details: dict[str, Any]) -> FileInfo:
    size = -1 if details.get("size") is None else int(details["size"])
    mark = next((details[name] for name in _VERSION_DETAILS if details.get(name)), None)
    if mark is None:
        return FileInfo(size, 0)
    # A listing and a single request may spell the same mark in two ways.
    text = str(mark.timestamp() if isinstance(mark, datetime) else mark).strip('"')
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return FileInfo(size, int.from_bytes(digest, signed=True))


def _try_stat(url: str) -> FileInfo | None:
    try:
        return stat(url)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return FileInfo(-1, 0)


def _stat_by_folder(urls: list[str]) -> Iterator[FileInfo | None]:
    """List the remote folders that hold many of the files, and ask for the others side by side."""
    folders = defaultdict(list)
    for url in urls:
        if not is_local(url):
            folders[posixpath.dirname(url)].append(url)
    found: dict[str, FileInfo | None] = {}
    singles = []
    for folder, wanted in folders.items():
        listed = _files_in(folder) if len(wanted) >= _WORTH_A_LISTING else {}
        found.update((url, listed[url]) for url in wanted if url in listed)
        singles += [url for url in wanted if url not in listed]
    found.update(zip(singles, map_ahead(_try_stat, singles, _STAT_THREADS), strict=True))
    for url in urls:
        yield found[url] if url in found else _try_stat(url)


def _files_in(folder: str) -> dict[str, FileInfo]:
    """Return a remote folder's files by their URLs, or none if it cannot be listed."""
    try:
        entries = remote.call(folder, "ls", detail=True) if can_list(folder) else []
    except OSError:
        return {}
    return {
        f"{folder}/{posixpath.basename(entry['name'])}": _file_info(entry)
        for entry in entries
        if entry["type"] == "file"
    }


def _scan_locally(
    folder: str, prefix: str, ancestors: frozenset[str]
) -> Iterator[tuple[str, None]]:
    real = os.path.join(os.path.realpath(folder), "")
    if any(ancestor.startswith(real) for ancestor in ancestors):
        return  # a link back to a folder above: a loop
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_junk(entry.name):
                continue
            name = prefix + entry.name
            # For a link to itself, the entry's own test would raise.
            is_subfolder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if is_subfolder and is_hidden(entry.name):
                yield f"{name}/", None
            elif is_subfolder:
                yield from _scan_locally(entry.path, f"{name}/", ancestors | {real})
            elif entry.is_symlink() or entry.is_file():  # a broken link gets its error later
                yield name, None


def _scan_remotely(root: str) -> Iterator[tuple[str, FileInfo | None]]:
    """List one folder at a time, because fsspec keeps a large record for each file."""
    fs, top = remote.filesystem(root)
    top = top.rstrip("/")

    def entries_of(folder: str) -> list[dict[str, Any]]:
        entries = remote.retry(lambda: fs.ls(folder, detail=True), root)
        itself = f"{folder}/"
        # A key with "//" lies in a folder without a name, which `ls` cannot enter.
        if any(entry["name"] == itself for entry in entries):
            below = remote.retry(lambda: fs.find(folder, detail=True, prefix="/"), root)
            entries += [entry for name, entry in below.items() if name.startswith(f"{folder}//")]
        inside = (entry for entry in entries if entry["name"].startswith(itself))
        return [entry for entry in inside if entry["name"].rstrip("/") != folder]

    folders = [top]
    while folders:
        listings = map_ahead(entries_of, folders, _LISTING_THREADS)
        folders = []
        for entry in chain.from_iterable(listings):
            path = entry["name"].rstrip("/")
            name = path.removeprefix(f"{top}/")
            if is_junk(name):
                continue
            if entry["type"] == "directory" and is_hidden(name):
                yield f"{name}/", None
            elif entry["type"] == "directory":
                folders.append(path)
            elif not entry["name"].endswith("/"):  # which would be a folder's marker
                yield name, _file_info(entry)
