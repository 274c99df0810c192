"""List a folder, or what a pattern matches: loose images, or archives of them."""

import posixpath
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from braceexpand import braceexpand

from regionmill.storage import files
from regionmill.storage.sources.archives import list_archives
from regionmill.storage.sources.origin import FileStats, Origin
from regionmill.storage.sources.passed_over import ARCHIVE_KINDS, PassedOver
from regionmill.storage.sources.source import Known, Source

WILDCARD = re.compile(r"[*?\[{]")
# Archives beside what they were unpacked to weigh about as much, and are not worth reading.
_ARCHIVE_WEIGHT_TO_READ = 1.5


def list_folder(root: str, passed_over: PassedOver, known: Known | None) -> Source:
    """List a folder and all below it, in sorted order."""
    names, numbers = [], array("q")
    for name, info in files.scan(root):
        if passed_over.admits(name):
            names.append(name)
            numbers.extend(info or ())
    order = sorted(range(len(names)), key=names.__getitem__)
    found = Source.numbered(Origin("folder", root), [names[index] for index in order])
    if numbers:  # an object store's listing gives each file's size and ETag
        sizes, versions = np.frombuffer(numbers, np.int64).reshape(-1, 2)[order].T
        found = replace(found, stats=FileStats(sizes, versions))
    return _images_or_archives(found, passed_over, known)


def list_pattern(pattern: str, passed_over: PassedOver, known: Known | None) -> Source:
    """List what a glob, or a brace range such as `shards/{000..127}.tar`, names."""
    root = posixpath.dirname(WILDCARD.split(pattern)[0])
    try:
        expanded = list(braceexpand(pattern[len(root) :].lstrip("/")))
    except ValueError:
        raise files.refusal(pattern, "unbalanced braces") from None
    names = list(filter(passed_over.admits, _matches(root, expanded)))
    return _images_or_archives(Source.numbered(Origin("folder", root), names), passed_over, known)


def _matches(root: str, patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        yield from files.glob(root, pattern) if WILDCARD.search(pattern) else [pattern]


def _images_or_archives(found: Source, passed_over: PassedOver, known: Known | None) -> Source:
    """Of files that may be loose images and archives, list the kind that holds the most images."""
    by_kind = defaultdict(list)
    for position, name in enumerate(found.keys):
        by_kind[ARCHIVE_KINDS.get(files.extension(name), "folder")].append(position)
    if by_kind.keys() <= {"folder"}:
        return found
    groups = {kind: found[positions] for kind, positions in by_kind.items()}
    loose = groups.get("folder", found[:0])
    weights = {kind: group.stat().sizes.clip(0).sum() for kind, group in groups.items()}
    loose_weight = weights.pop("folder", 0)

    chosen = replace(loose, ids=np.arange(len(loose), dtype=np.int64))
    for kind in sorted(weights, key=weights.__getitem__, reverse=True):
        is_heavy = weights[kind] >= _ARCHIVE_WEIGHT_TO_READ * loose_weight
        if is_heavy or len(groups[kind]) > len(loose):
            packed = list_archives(found.origin.root, groups[kind].keys, passed_over, known)
            if len(packed) > len(loose):
                chosen = packed
                break
    taken = chosen.origin.kind
    for kind, group in groups.items():
        if kind != taken and len(chosen):
            source = "loose images" if taken == "folder" else f"{taken} files"
            pattern = f"**/*{posixpath.splitext(group.keys[0])[1]}"
            advice = f"to read these instead, name '{files.join(found.origin.root, pattern)}'"
            passed_over.add(group.keys[0], f"the source is the {source}; {advice}", len(group))
    return chosen
