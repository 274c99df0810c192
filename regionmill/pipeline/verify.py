"""`status --verify`: read a whole store back, and compare each image with its checksum."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.schedule import map_tasks
from regionmill.progress import Progress
from regionmill.storage.sources import FileStats
from regionmill.storage.store import revisions, writer
from regionmill.storage.store.changes import mark_as_stale
from regionmill.storage.store.image_list import ImageList
from regionmill.storage.store.manifest import DamagedStore
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Entry, Status, image_checksum
from regionmill.storage.store.shards import problem_of

_PROBES = 32  # images to look for before concluding that the source is elsewhere


@dataclass
class Findings:
    """What was found in a whole store. The lists hold keys."""

    damaged: dict[str, str] = field(default_factory=dict)  # the problem of a shard, or the "list"
    source_verified: bool = False
    changed: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


class _ShardFindings(NamedTuple):
    problem: str | None  # with the shard's own files
    changed: list[Entry]
    unreadable: list[Entry]


def verify_store(store: Store, cluster: Cluster) -> Findings:
    """Check every byte. What is damaged or stale is marked, for the next run to put right."""
    found = Findings()
    list_is_sound = _verify_list(store, found)
    found.source_verified = list_is_sound and _can_reach_source(store)

    shards = store.shards.marked()
    sizes = [len(store.manifest.rows(shard)) for shard in shards]
    check = partial(_verify_shard, store, found.source_verified)
    damaged_shards, stale = [], []
    with Progress("verifying", sum(sizes)) as progress:
        results = map_tasks(check, shards, sizes, cluster, progress)
        for shard, result in zip(shards, results, strict=True):
            if result.problem is not None:
                found.damaged[str(shard)] = result.problem
                damaged_shards.append(shard)
            found.changed += [entry.key for entry in result.changed]
            found.unreadable += [entry.key for entry in result.unreadable]
            stale += [entry.position for entry in result.changed]

    if stale:
        mark_as_stale(store, stale)
    if damaged_shards and list_is_sound:
        positions = [position for shard in damaged_shards for position in store.positions(shard)]
        writer.forget_replaced_rows(store, np.array(positions, np.int64))
    for shard in damaged_shards:
        store.shards.unmark(shard)
    return found


def _verify_list(store: Store, found: Findings) -> bool:
    """Check the list of images and its copy, and have each restored from the other."""
    try:
        store.listed.verify()
    except DamagedStore as error:
        found.damaged["list"] = problem_of(error)
        revisions.ask_for_repair(store.url)
        return False
    revision = store.manifest.revision
    if revision > 0:  # format 1 has no copy
        try:
            revisions.verify_copy(store.url, revision)
        except DamagedStore as error:
            found.damaged["list"] = problem_of(error)
            contents = ImageList.read(store.listed).store_files(store.manifest)
            revisions.rewrite_copy(store.url, revision, contents)
    return True


def _can_reach_source(store: Store) -> bool:
    keys = [store.keys[i] for i in range(0, len(store), max(len(store) // _PROBES, 1))]
    with suppress(OSError, RegionmillError):
        return bool((store.origin.stat(keys).sizes != FileStats.MISSING).any())
    return False


def _verify_shard(store: Store, with_source: bool, shard: int) -> _ShardFindings:
    try:
        rows = store.shards.verified_rows(shard)
    except DamagedStore as error:
        return _ShardFindings(problem_of(error), [], [])
    found = _ShardFindings(None, [], [])
    if not with_source:
        return found

    positions = store.positions(shard)
    entries = store.keys.entries(positions.start, positions.stop)
    checksums = {}  # of the images that have proposals
    for entry, place in zip(entries, store.places(shard), strict=True):
        info = rows[place].info
        if info.status == Status.OK:
            checksums[entry] = info.image_bytes, info.image_crc32c
    keys, spans = [entry.key for entry in checksums], [entry.span for entry in checksums]
    for entry, data in zip(checksums, store.origin.read_many(keys, spans), strict=True):
        if isinstance(data, OSError):
            found.unreadable.append(entry)
        elif image_checksum(data) != checksums[entry]:
            found.changed.append(entry)
    return found
