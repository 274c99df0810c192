"""Index the images in tar archives, and in tars inside them, so that each can be read in place."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import uuid
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from braceexpand import braceexpand
from tqdm import tqdm

from regionmill.storage import files, images
from regionmill.storage.sources import tar_headers
from regionmill.storage.sources.source import Known, Origin, Source

_WANTED = (".tar", *images.EXTENSIONS)
_REMOTE_READERS = 16
_REMOTE_BLOCK = 2 << 20  # headers lie an image apart: one request for many beats one for each
_CHANGE_MARKS = ("mtime", "ETag", "etag", "generation", "LastModified")

Index: TypeAlias = "tuple[list[str], array[int]]"


def list_pattern(pattern: str, known: Known | None) -> Source:
    """The archives that a glob or a brace range such as `shards/{000..127}.tar` names."""
    root = posixpath.dirname(re.split(r"[*?\[{]", pattern)[0])
    filesystem, top = files.filesystem(root)
    try:
        expanded = list(braceexpand(pattern[len(root) :].lstrip("/")))
    except ValueError:
        raise files.refusal(pattern, "unbalanced braces") from None
    names: list[str] = []
    for name in expanded:
        if not re.search(r"[*?\[]", name):
            names.append(name)
            continue
        with files.refusing(pattern):
            matches = sorted(files.retry(partial(filesystem.glob, posixpath.join(top, name)), root))
        relative = (match[len(top) :].lstrip("/") for match in matches)
        names += [match for match in relative if not files.is_hidden(match)]
    archives = [name for name in names if files.extension(name) == ".tar"]
    if archives:
        return list_archives(root, archives, known)
    keys = [name for name in names if files.extension(name) in images.EXTENSIONS]
    if not keys:
        raise files.refusal(pattern, "matches no tar archive and no image")
    return Source.numbered(Origin("folder", root), keys)


def list_archives(root: str, names: list[str], known: Known | None) -> Source:
    """The images of the named archives under `root`, in the order in which they are stored."""
    keys: list[str] = []
    spans = array("q")
    readers = 1 if files.is_local(root) else _REMOTE_READERS
    with ThreadPoolExecutor(readers) as outer, ThreadPoolExecutor(readers) as inner:
        stamps = outer.map(_stamp, (files.resolve(root, name) for name in names))
        stamp = hashlib.sha256(repr(list(zip(names, stamps, strict=True))).encode()).hexdigest()
        origin = Origin("tar", root, stamp=stamp)
        if known is not None and (listed := known(origin)) is not None:
            return listed
        found = outer.map(lambda name: _index(files.resolve(root, name), name, 0, inner.map), names)
        for more_keys, more_spans in tqdm(found, "reading tars", len(names), delay=3, leave=False):
            keys += more_keys
            spans += more_spans
    return Source.numbered(origin, keys, np.frombuffer(spans, np.int64).reshape(-1, 2))


def _stamp(url: str) -> list[str]:
    """What changes when a file is written again."""
    filesystem, path = files.filesystem(url if "://" in url else os.path.realpath(url))
    with files.refusing(url):
        info = files.retry(lambda: filesystem.info(path), url)
    marks = [str(info[name]) for name in _CHANGE_MARKS if info.get(name)]
    return [str(info["size"]), *(marks or [uuid.uuid4().hex])]


def _index(url: str, prefix: str, start: int, map_inner: Callable[..., Any] = map) -> Index:
    """The keys and spans of the archive at `start`, and of the archives inside it."""
    try:
        with files.refusing(url):
            found = files.retry(lambda: _scan(url, prefix, start), url)
    except ValueError as error:
        raise files.refusal(url, f"truncated, damaged or compressed tar: {error}") from None
    inner = [(key, offset) for key, offset, _ in found if key[-4:].lower() == ".tar"]
    indices = map_inner(lambda archive: _index(url, *archive), inner)
    keys: list[str] = []
    spans = array("q")
    for key, offset, size in found:
        is_archive = key[-4:].lower() == ".tar"
        more_keys, more_spans = next(indices) if is_archive else ([key], (offset, size))
        keys += more_keys
        spans.extend(more_spans)
    return keys, spans


def _scan(url: str, prefix: str, start: int) -> list[tuple[str, int, int]]:
    filesystem, path = files.filesystem(url)
    found = []
    local = files.is_local(url)
    with open(url, "rb") if local else filesystem.open(path, block_size=_REMOTE_BLOCK) as file:
        for name, offset, size in tar_headers.members(file, start):
            if name.lower().endswith(_WANTED):
                name = posixpath.normpath(name).lstrip("/")
                if not files.is_hidden(name):
                    found.append((f"{prefix}/{name}", offset, size))
    return found
