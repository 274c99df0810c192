"""The first step of a run: make the store or bring its list up to date, and find what is left."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.worker import ShardTask, timeout_in
from regionmill.storage import files
from regionmill.storage.sources import Origin, Source
from regionmill.storage.store import revisions, writer
from regionmill.storage.store.changes import Changes, Comparison, compare, listing_of
from regionmill.storage.store.ids import first_free
from regionmill.storage.store.manifest import DamagedStore, Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import ImageId, Status
from regionmill.storage.store.runs import read_stats
from regionmill.storage.store.writer import WantedIds
from regionmill.storage.truth import Matching

IMAGE_TIMEOUT = 300

_MAX_REMOVED_SHARE = 0.1  # of a store of more than `_SMALL_STORE` images
_SMALL_STORE = 20


@dataclass(frozen=True)
class RunOptions:
    """The keywords of `run` that decide which images it searches."""

    update: bool = False
    allow_removal: bool = False
    retry_failed: bool = False
    part: tuple[int, int] = (0, 1)
    image_timeout: int = IMAGE_TIMEOUT

    def __post_init__(self) -> None:
        index, parts = self.part
        if not 0 <= index < parts:
            raise RegionmillError(f"part I/N needs I from 0 to N - 1, not {index}/{parts}")
        if self.image_timeout < 1:
            raise RegionmillError(f"image_timeout must be 1 s or more, not {self.image_timeout}")


@dataclass(frozen=True, eq=False)
class Plan:
    """What a run has to do. The store now lists exactly the images of the source."""

    store: Store
    source: Source
    indices: np.ndarray  # int64 (n,): each image's index in the source, by position
    in_part: np.ndarray  # bool (n,): whether it is in one of this run's shards
    to_search: np.ndarray  # bool (n,)
    part_shards: range
    changes: Changes  # what this run's update applied

    def shards_with_work(self) -> tuple[list[int], list[int]]:
        """Return the shards that have images to search, and how many each has."""
        shards = self.store.shard_of(np.flatnonzero(self.to_search))
        numbers, counts = np.unique(shards, return_counts=True)
        return numbers.tolist(), counts.tolist()

    def task(self, shard: int) -> ShardTask:
        positions = np.array(self.store.positions(shard))
        images = self.source[self.indices[positions]]
        return ShardTask(
            shard, images, self.store.places(shard), self.to_search[positions].tolist()
        )


def make_plan(
    url: str, new_manifest: Manifest, source: Source, wanted: WantedIds, options: RunOptions
) -> Plan:
    """Make the store at `url` if there is none, compare it with the source, and update its list.

    Parameters
    ----------
    new_manifest : Manifest
        The manifest to write if there is no store. An existing store must have the same settings
        and the same model.

    Raises
    ------
    RegionmillError
        If the store's settings or model differ, or its images do and `options` allow no update.
    """
    if revisions.current_manifest(url) is None:
        writer.write_first_list(url, new_manifest, source, wanted)
    applied: Changes | None = None
    while True:  # more than twice only if other runs change the list at the same time
        store = Store(url)
        writer.require_same_settings(url, store.manifest, new_manifest.settings)
        writer.require_same_model(url, store.manifest, new_manifest)
        comparison = compare(_repaired(store, source, wanted), source)
        changes = comparison.changes()
        if not changes and not writer.needs_amending(comparison):
            break
        if applied is not None:
            raise files.refusal(url, "another run is updating it from another listing; repeat this")
        _require_permission(url, changes, len(store), options)
        if writer.update_list(comparison, wanted):
            comparison.remember_stats()
            applied = changes
        del comparison  # it is large
    comparison.remember_stats()

    store, (index, parts) = comparison.store, options.part
    in_part = store.shard_of(np.arange(len(store))) % parts == index
    to_search = in_part & _unfinished(comparison, options)
    shards = range(index, store.shard_count, parts)
    return Plan(store, source, comparison.indices, in_part, to_search, shards, applied or Changes())


def wanted_ids(source: Source, matching: Matching | None) -> WantedIds:
    """Take the ids of COCO truth, which COCOeval needs, or else those of a COCO source."""
    if matching is None or (truth_ids := matching.truth.ids) is None:
        return WantedIds.of(source)
    own_ids: Sequence[ImageId | None] = source.given_ids or [None for _ in source.keys]
    taken = set(map(str, truth_ids))
    ids: list[ImageId | None] = []
    for index, own_id in zip(matching.indices.tolist(), own_ids, strict=True):
        if index >= 0:
            ids.append(truth_ids[index])
        else:  # an image that the truth lacks must not get one of the truth's ids
            ids.append(None if str(own_id) in taken else own_id)
    return WantedIds(ids, first_free(truth_ids), matching.truth.category_id)


def earlier_listing(url: str, origin: Origin) -> Source | None:
    """Return the store's own list of images, which spares a listing from reading unchanged tars."""
    store = Store(url)
    if store.origin.kind != origin.kind:
        return None
    try:
        listed = listing_of(store)
        stats = read_stats(url, store.manifest.count)[store.live_rows()]
        classes = store.classes
    except DamagedStore:
        return None
    return replace(listed, stats=stats, classes=classes)


def _repaired(store: Store, source: Source, wanted: WantedIds) -> Store:
    """Write a damaged list again from the source, if the store has no copy to restore it from."""
    if not revisions.needs_repair(store.url) or revisions.latest(store.url):
        return store
    with suppress(DamagedStore):
        store.listed.verify()
        return store
    if store.manifest.removed or writer.list_digest(source) != store.manifest.list_digest:
        cause = "its list of images is damaged, and only its first source can restore that"
        raise files.refusal(store.url, cause)
    unlisted = replace(store.manifest, revision=max(store.manifest.revision - 1, 0))
    writer.write_first_list(store.url, unlisted, source, wanted)
    return Store(store.url)


def _require_permission(url: str, changes: Changes, images: int, options: RunOptions) -> None:
    if changes and not options.update:
        advice = "give --update to bring the store up to date, or name a new store"
        raise files.refusal(url, f"the source's images differ from its own: {changes}; {advice}")
    removed = len(changes.removed)
    is_many = images > _SMALL_STORE and removed > _MAX_REMOVED_SHARE * images
    if is_many and not options.allow_removal:
        raise files.refusal(
            url,
            f"the update would drop {removed:,} of its {images:,} images ({changes}), as a lost "
            "mount would; if they are really gone, add --allow-removal",
        )


def _unfinished(comparison: Comparison, options: RunOptions) -> np.ndarray:
    """Return which images are to be searched, by position."""
    store, statuses = comparison.store, comparison.statuses
    if options.retry_failed:
        return statuses != Status.OK
    chosen = np.isin(statuses, (Status.PENDING, Status.UNREADABLE)) | comparison.repaired

    # An image that hung gets another try if it now has more time.
    crashed = np.where(statuses == Status.CRASHED, statuses, Status.PENDING)
    for key, cause in store.failures(crashed).items():
        timeout = timeout_in(cause)
        if timeout is not None and timeout < options.image_timeout:
            chosen[store.position(key)] = True
    return chosen
