"""List a folder, or what a pattern matches: loose images, or archives of them."""

import posixpath
import re
from array import array
from collections import defaultdict
from dataclasses import replace

import numpy as np
from braceexpand import braceexpand

from regionmill.storage import files
from regionmill.storage.sources.archives import list_archives
from regionmill.storage.sources.origin import Origin
from regionmill.storage.sources.passed_over import ARCHIVE_KINDS, PassedOver
from regionmill.storage.sources.source import Known, Source
from regionmill.storage.sources.stats import FileStats

WILDCARD = re.compile(r"[*?\[{]")
# Archives beside what they were unpacked to weigh about as much, and are not worth reading.
_ARCHIVE_WEIGHT_TO_READ = 1.5


def list_folder(root: str, passed_over: PassedOver, known: Known | None) -> Source:
    """List a folder and all below it, in sorted order."""
    names = []
    infos = array("q")  # sizes and versions in turn, since a tuple for each file takes much memory
    for name, info in passed_over.scan(root):
        names.append(name)
        if info is not None:  # an object store's listing has them
            infos.extend(info)
    order = sorted(range(len(names)), key=names.__getitem__)
    found = Source.numbered(Origin("folder", root), [names[index] for index in order])
    if infos:
        sizes, versions = np.frombuffer(infos, np.int64).reshape(-1, 2)[order].T
        found = replace(found, stats=FileStats(sizes, versions))
    return _images_or_archives(found, passed_over, known)


def list_pattern(pattern: str, passed_over: PassedOver, known: Known | None) -> Source:
    """List what a glob, or a brace range such as `shards/{000..127}.tar`, names."""
    root = posixpath.dirname(WILDCARD.split(pattern)[0])
    try:
        expanded = list(braceexpand(pattern[len(root) :].lstrip("/")))
    except ValueError:
        raise files.refusal(pattern, "unbalanced braces") from None
    names: list[str] = []
    for part in expanded:
        matches = files.glob(root, part) if WILDCARD.search(part) else [part]
        names += filter(passed_over.admits, matches)
    return _images_or_archives(Source.numbered(Origin("folder", root), names), passed_over, known)


def _images_or_archives(found: Source, passed_over: PassedOver, known: Known | None) -> Source:
    """Of files that may be loose images and archives, list the kind that holds the most images."""
    positions = defaultdict(list)
    for position, name in enumerate(found.keys):
        positions[ARCHIVE_KINDS.get(files.extension(name), "folder")].append(position)
    if positions.keys() <= {"folder"}:
        return found
    groups = {kind: found[chosen] for kind, chosen in positions.items()}
    loose = groups.get("folder", found[:0]).renumbered()
    archives = [group for kind, group in groups.items() if kind != "folder"]
    source = _archived_images(archives, loose, passed_over, known) or loose

    taken = "loose images" if source is loose else f"{source.origin.kind} files"
    for kind, group in groups.items():
        if source and kind != source.origin.kind:
            example = group.keys[0]
            pattern = files.join(found.origin.root, f"**/*{posixpath.splitext(example)[1]}")
            reason = f"the source is the {taken}; to read these instead, name '{pattern}'"
            passed_over.add(example, reason, len(group))
    return source


def _archived_images(
    kinds: list[Source], loose: Source, passed_over: PassedOver, known: Known | None
) -> Source | None:
    """List the heaviest kind of archives that holds more images than there are loose ones."""
    least_weight = _ARCHIVE_WEIGHT_TO_READ * _bytes_in(loose)
    weights = {archives: _bytes_in(archives) for archives in kinds}
    for archives in sorted(kinds, key=weights.__getitem__, reverse=True):
        if weights[archives] >= least_weight or len(archives) > len(loose):
            packed = list_archives(loose.origin.root, archives.keys, passed_over, known)
            if len(packed) > len(loose):
                return packed
    return None


def _bytes_in(group: Source) -> int:
    return int(group.stat().sizes.clip(0).sum())
