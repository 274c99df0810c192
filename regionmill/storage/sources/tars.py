"""Index the images in tar archives, and in tars inside them, so that each can be read in place."""

from __future__ import annotations

import posixpath
import re
import tarfile
from array import array
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO

import numpy as np
from braceexpand import UnbalancedBracesError, braceexpand

from regionmill.storage import files, images, paths
from regionmill.storage.sources.source import Origin, Source

_REMOTE_READERS = 16
_REMOTE_BLOCK = 4 << 20  # headers lie an image apart: one request for many beats one for each


def list_pattern(pattern: str) -> Source:
    """The archives that a glob or a brace range such as `shards/{000..127}.tar` names."""
    root = posixpath.dirname(re.split(r"[*?\[{]", pattern)[0])
    filesystem, top = files.filesystem(root)
    try:
        expanded = list(braceexpand(pattern[len(root) :].lstrip("/")))
    except UnbalancedBracesError:
        raise paths.refusal(pattern, "unbalanced braces") from None
    names: list[str] = []
    for name in expanded:
        if not re.search(r"[*?\[]", name):
            names.append(name)
            continue
        with paths.refusing(pattern):
            matches = sorted(files.retry(partial(filesystem.glob, posixpath.join(top, name)), root))
        relative = (match[len(top) :].lstrip("/") for match in matches)
        names += [match for match in relative if not paths.is_hidden(match)]
    archives = [name for name in names if paths.extension(name) == ".tar"]
    if archives:
        return list_archives(root, archives)
    keys = [name for name in names if paths.extension(name) in images.EXTENSIONS]
    if not keys:
        raise paths.refusal(pattern, "matches no tar archive and no image")
    return Source(Origin("folder", root), keys, np.arange(len(keys), dtype=np.int64))


def list_archives(root: str, names: list[str]) -> Source:
    """The images of the named archives under `root`, in the order in which they are stored."""
    keys: list[str] = []
    spans = array("q")
    with ThreadPoolExecutor(_REMOTE_READERS if "://" in root else 1) as pool:
        for archive_keys, archive_spans in pool.map(lambda name: _index(root, name), names):
            keys += archive_keys
            spans += archive_spans
    ids = np.arange(len(keys), dtype=np.int64)
    return Source(Origin("tar", root), keys, ids, np.frombuffer(spans, np.int64).reshape(-1, 2))


def _index(root: str, name: str) -> tuple[list[str], array[int]]:
    url = paths.join(root, name)

    def scan() -> tuple[list[str], array[int]]:
        filesystem, path = files.filesystem(url)
        keys, spans = [], array("q")
        with filesystem.open(path, "rb", block_size=_REMOTE_BLOCK) as file:
            for key, member in _members(file, name, 0):
                keys.append(key)
                spans.extend((member.offset_data, member.size))
        return keys, spans

    try:
        with paths.refusing(url):
            return files.retry(scan, url)
    except tarfile.TarError as error:
        raise paths.refusal(url, f"truncated, damaged or compressed tar ({error})") from None


def _members(file: IO[bytes], prefix: str, start: int) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Image members of the archive at `start`. Their offsets count from the outermost file."""
    file.seek(start)
    with tarfile.TarFile(fileobj=file, encoding="utf-8") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep them all
            name = posixpath.normpath(member.name).lstrip("/")
            if not member.isreg() or paths.is_hidden(name):
                continue
            if paths.extension(name) == ".tar":
                yield from _members(file, f"{prefix}/{name}", member.offset_data)
            elif paths.extension(name) in images.EXTENSIONS:
                yield f"{prefix}/{name}", member
        # tarfile ends silently at a cut or a bad header; a whole archive ends with a zero block.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"{prefix} breaks off at byte {archive.offset:,}")
