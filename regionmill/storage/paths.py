"""Look at the folders and small files that users name, whether paths or fsspec URLs."""

from __future__ import annotations

import io
import json
import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from regionmill.errors import RegionmillError
from regionmill.storage import files

MOST_HEADINGS = 5  # lines of title and header above a list
NOT_UTF8 = "not UTF-8 text; save it with the encoding UTF-8"

# What notebooks, archivers and network drives leave in a folder, besides names with a leading dot.
_HIDDEN = re.compile(r"(?:^|/)(?:\.|__MACOSX|@eaDir|lost\+found)")


def join(root: str, name: str) -> str:
    """`name` under `root`, unless it is absolute."""
    return name if "://" in name else posixpath.join(root, name)


def extension(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def is_hidden(relative: str) -> bool:
    return _HIDDEN.search(relative) is not None


def refusal(url: str, cause: object) -> RegionmillError:
    """An error that names a file and a cause, without credentials."""
    return RegionmillError(files.redact(f"{url}: {cause}"))


@contextmanager
def refusing(url: str) -> Iterator[None]:
    """Turn a failure to read `url` into one clear line."""
    try:
        yield
    except FileNotFoundError:
        raise refusal(url, "no such file or folder") from None
    except OSError as error:
        raise refusal(error.filename or url, files.describe(error)) from None


def is_folder(url: str) -> bool:
    return _type_of(url) == "directory"


def is_file(url: str) -> bool:
    return _type_of(url) == "file"


def _type_of(url: str) -> str | None:
    if files.is_local(url):
        return "directory" if os.path.isdir(url) else "file" if os.path.exists(url) else None
    filesystem, path = files.filesystem(url)
    with refusing(url):
        try:
            return files.retry(lambda: filesystem.info(path), url)["type"]
        except FileNotFoundError:
            return None


def walk(root: str, extensions: Collection[str]) -> list[str]:
    """The sorted relative paths of the visible files under `root` that have such an extension."""
    with refusing(root):
        found = _walk_remote(root) if "://" in root else _walk_local(root, "", frozenset())
        return sorted(name for name in found if extension(name) in extensions)


def _walk_local(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if any(os.path.commonpath([real, ancestor]) == real for ancestor in ancestors):
        return  # a link back to a folder above: a loop
    with os.scandir(folder) as entries:
        for entry in entries:
            if _HIDDEN.match(entry.name):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                yield from _walk_local(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            elif entry.is_symlink() or entry.is_file():  # a broken link gets its error later
                yield prefix + entry.name


def _walk_remote(root: str) -> Iterator[str]:
    """One folder at a time, because fsspec keeps a large record for each file that it lists."""
    filesystem, top = files.filesystem(root)
    top = top.rstrip("/")
    pending = [top]
    while pending:
        folder = pending.pop()
        for entry in files.retry(partial(filesystem.ls, folder, detail=True), root):
            path = entry["name"].rstrip("/")
            name = path[len(top) :].lstrip("/")
            if len(path) <= len(folder) or not path.startswith(folder) or is_hidden(name):
                continue
            if entry["type"] == "directory":
                pending.append(path)
            else:
                yield name


def read(url: str) -> bytes:
    with refusing(url):
        return files.read(url)


def read_lines(url: str) -> Iterator[str]:
    """The lines of a text file that hold something, without the spaces around them."""
    try:
        for line in io.TextIOWrapper(io.BytesIO(read(url)), encoding="utf-8-sig"):
            if "\0" in line:
                raise UnicodeError
            if line := line.strip():
                yield line
    except UnicodeError:
        raise refusal(url, NOT_UTF8) from None


def read_json(url: str, **options: Any) -> Any:
    try:
        return json.loads(read(url), **options)
    except UnicodeError:
        raise refusal(url, NOT_UTF8) from None
    except (ValueError, RecursionError) as error:
        raise refusal(url, f"not valid JSON: {error}") from None
