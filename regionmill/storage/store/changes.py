"""Compare a store with its source: by name, by size and time, and where in doubt by checksum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.progress import track
from regionmill.storage.sources import FileStats, Source
from regionmill.storage.store.keys import KEYS_AT_ONCE
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import FILE_CHECKSUM, Status, image_checksum
from regionmill.storage.store.runs import read_stats, write_stats

_NAMED = 3  # keys of each kind in a message
_SAMPLED = 64  # files that are read for all those whose times prove nothing
_STALE_VERSION = -1  # no file has it, and unlike 0 it does not mean "unknown"


@dataclass(frozen=True)
class Changes:
    """The keys in which a source differs from a store. It is false if there are none."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)

    def __str__(self) -> str:
        kinds = {"added": self.added, "changed": self.changed, "removed": self.removed}
        parts = [f"{len(keys):,} {kind} ({_a_few(keys)})" for kind, keys in kinds.items() if keys]
        return ", ".join(parts) or "no change"


@dataclass(frozen=True, eq=False)
class Comparison:
    """How a store's images relate to a source's. All arrays but `added` go by position."""

    store: Store
    source: Source
    statuses: np.ndarray  # uint32 (n,)
    indices: np.ndarray  # int64 (n,): each image's index in the source, or -1 if it is not listed
    added: np.ndarray  # int64: the indices of the source's images that the store lacks
    changed: np.ndarray  # bool (n,): its file is not the one that the store knows
    missing: np.ndarray  # bool (n,): it has proposals and is listed, but there is no such file
    unreadable: np.ndarray  # bool (n,): its file had to be read to tell, and that failed
    repaired: np.ndarray  # bool (n,): it failed, and its file has changed since
    new_stats: FileStats | None  # by row, if they differ from those that the store has

    def changes(self) -> Changes:
        """Name the differences that take an update."""
        added = [self.source.keys[index] for index in self.added.tolist()]
        is_gone = (self.indices < 0) | self.missing
        return Changes(added, _keys(self.store, self.changed), _keys(self.store, is_gone))

    def remember_stats(self) -> None:
        """Spare the next comparison from reading the same files."""
        if self.new_stats is not None:
            write_stats(self.store.url, self.new_stats)


def compare(store: Store, source: Source, thorough: bool = True) -> Comparison:
    """Compare a store with a listing. The images of a damaged shard count as not done.

    Unless `thorough`, files whose times are unknown are read only if a sample of them differs.
    """
    rows = store.live_rows()
    outcomes = store.shards.outcomes(damaged={})[rows]
    indices = _indices_in(source, store)
    is_listed = indices >= 0
    stats_by_row = read_stats(store.url, store.manifest.count)
    before, now = stats_by_row[rows], source.stat()[indices]

    statuses = outcomes["status"]
    is_done = is_listed & (statuses == Status.OK)
    has_failed = is_listed & np.isin(statuses, (Status.BAD, Status.CRASHED))
    was_read = is_done | has_failed
    exists = now.sizes != FileStats.MISSING

    # Another size settles it.
    sizes = np.where(was_read, outcomes["image_bytes"], before.sizes)
    differs = is_listed & (sizes >= 0) & (now.sizes >= 0) & (sizes != now.sizes)
    undecided = was_read & exists & ~differs

    # Another time leaves doubt, and so does an unknown one.
    lacks_time = (before.versions == 0) | (now.versions == 0)
    in_doubt = undecided & np.where(lacks_time, thorough, now.versions != before.versions)

    # Another folder may agree in names, sizes and times, as frames of two videos can.
    has_moved = source.origin.as_dict()["root"] != store.manifest.origin["root"]
    unproven = np.flatnonzero(undecided & ~in_doubt & (lacks_time | has_moved))
    sample = unproven[:: max(len(unproven) // _SAMPLED, 1)]
    sample_differs, sample_is_unreadable = _read_and_compare(source, indices, outcomes, sample)
    if sample_differs.any() or sample_is_unreadable.any():
        in_doubt = undecided

    doubted = np.flatnonzero(in_doubt)
    has_other_checksum, unreadable = _read_and_compare(source, indices, outcomes, doubted)
    differs |= has_other_checksum

    now.versions[(differs & was_read) | unreadable] = _STALE_VERSION
    stats_by_row.sizes[rows], stats_by_row.versions[rows] = now.sizes, now.versions
    stats_are_new = (now.sizes != before.sizes).any() or (now.versions != before.versions).any()
    is_known = np.zeros(len(source), bool)
    is_known[indices[is_listed]] = True
    return Comparison(
        store=store,
        source=source,
        statuses=statuses,
        indices=indices,
        added=np.flatnonzero(~is_known),
        changed=differs & (statuses <= Status.OK),
        missing=is_done & ~exists,
        unreadable=unreadable,
        repaired=differs & has_failed,
        new_stats=stats_by_row if stats_are_new else None,
    )


def stale_images(store: Store) -> Changes | None:
    """Return the images with proposals whose files have changed or gone.

    Returns None if the source cannot be reached. Files are read only where their sizes and times
    leave doubt, and images that were added are not looked for.
    """
    source = listing_of(store)
    try:
        comparison = compare(store, source, thorough=False)
    except (OSError, RegionmillError):
        return None
    is_done = comparison.statuses == Status.OK
    if comparison.missing[is_done].all():
        return None
    changed = comparison.changed
    if store.origin.packed:  # the archive was written anew, and the image is not where it was
        changed = changed | comparison.unreadable
    return Changes([], _keys(store, changed & is_done), _keys(store, comparison.missing))


def listing_of(store: Store) -> Source:
    """Return the store's own images as a source, without sizes and versions."""
    spans = store.listed.entries()["span"][store.live_rows()] if store.origin.packed else None
    return Source.numbered(store.origin, list(store.keys), spans)


def mark_as_stale(store: Store, positions: Sequence[int]) -> None:
    """Have later comparisons read these files, whatever their sizes and times."""
    stats = read_stats(store.url, store.manifest.count)
    stats.versions[store.listed.rows_of(np.array(positions))] = _STALE_VERSION
    write_stats(store.url, stats)


def _indices_in(source: Source, store: Store) -> np.ndarray:
    """Return each stored key's index in the source, or -1. The stored keys stream past."""
    indices = np.arange(len(store))
    index_of: dict[str, int] | None = None  # large, and needless while the two agree in order
    for start in range(0, len(store), KEYS_AT_ONCE):
        keys = store.keys[start : start + KEYS_AT_ONCE]
        stop = start + len(keys)
        if keys != source.keys[start:stop]:
            index_of = index_of or dict(zip(source.keys, range(len(source)), strict=True))
            indices[start:stop] = [index_of.get(key, -1) for key in keys]
    return indices


def _read_and_compare(
    source: Source, indices: np.ndarray, outcomes: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Read the images at some positions.

    Returns two bool arrays (n,): which have another checksum now, and which could not be read.
    """
    differs, unreadable = np.zeros((2, len(indices)), bool)
    checksums = outcomes[FILE_CHECKSUM]
    positions = positions[np.argsort(indices[positions])]  # an archive's neighbours side by side
    contents = track(source.read_many(indices[positions].tolist()), "comparing", len(positions))
    for position, data in zip(positions.tolist(), contents, strict=True):
        if isinstance(data, OSError):
            unreadable[position] = True
        else:
            differs[position] = image_checksum(data) != checksums[position].item()
    return differs, unreadable


def _keys(store: Store, chosen: np.ndarray) -> list[str]:
    if not chosen.any():
        return []
    return [key for key, wanted in zip(store.keys, chosen.tolist(), strict=True) if wanted]


def _a_few(keys: Sequence[str]) -> str:
    # A file's name may hold control characters, which a terminal would obey.
    names = [key if key.isprintable() else ascii(key) for key in keys[:_NAMED]]
    if len(keys) > _NAMED:
        names.append("...")
    return ", ".join(names)
