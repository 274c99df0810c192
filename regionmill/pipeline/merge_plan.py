"""Decide what a merged store holds: its keys and ids, and where each row comes from."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.merge_root import common_origin, merged_levels, rerooted
from regionmill.storage import files
from regionmill.storage.sources import Classes, FileStats, Origin
from regionmill.storage.store import layout, writer
from regionmill.storage.store.ids import GivenIds, give_ids
from regionmill.storage.store.image_list import ImageList
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import DATA_ARRAYS, FILE_CHECKSUM, Status
from regionmill.storage.store.runs import read_stats

_MAX_UNUSED = 0.1  # of a store's rows, if its shards are to be copied as they are
_MIN_COPIED_SHARD = 32  # images

NONE = -1  # in place of an index, for a merged row that holds no image
SOURCE = np.dtype([("store", np.int64), ("row", np.int64)])  # where a merged row comes from


@dataclass(frozen=True, eq=False)
class MergePlan:
    """The merged store. Its arrays go by row."""

    manifest: Manifest
    images: ImageList
    stats: FileStats
    sources: np.ndarray  # SOURCE (n,)
    repeated: int  # images that were in an earlier store too
    renumbered: int


def plan_merge(stores: Sequence[Store]) -> MergePlan:
    """Plan the store that holds every image of these. Nothing is written.

    Raises
    ------
    RegionmillError
        If their settings or models differ, they have no common root, or a key has two contents.
    """
    _require_alike(stores)
    origin, prefixes = common_origin(stores)

    # From here on, an index counts the rows of all the stores, one store after another.
    every = ImageList.joined(list(map(rerooted, stores, prefixes)))
    counts = [store.manifest.count for store in stores]
    sources = np.empty(len(every), SOURCE)
    sources["store"] = np.repeat(np.arange(len(stores)), counts)
    sources["row"] = np.concatenate([np.arange(count) for count in counts])
    outcomes = np.concatenate([store.shards.outcomes() for store in stores])
    is_first, best = _find_repeats(every, outcomes, stores, sources["store"])

    # A merged row takes its key and id from that key's first row, and the rest from its best.
    manifest = _resharded(stores, int(is_first.sum()))
    firsts = _lay_out(stores, manifest, is_first, sources["store"])
    is_used = firsts != NONE
    bests = best[firsts]
    given = _give_ids(stores, every, firsts[is_used].tolist())
    ids = iter(given.ids)
    classes = _joined_classes(stores, every.classes, sources["store"])
    images = ImageList(
        keys=["" if index == NONE else every.keys[index] for index in firsts.tolist()],
        ids=[NONE if index == NONE else next(ids) for index in firsts.tolist()],
        spans=every.spans[bests],
        classes=np.full(len(bests), NONE) if classes is None else classes.indices[bests],
        replaces=np.full(len(bests), NONE),
        removed=(~is_used).astype(np.uint32),
    )
    sources = sources[bests]
    for values in (images.spans, images.classes, sources):
        values[~is_used] = NONE

    manifest = replace(
        manifest,
        count=len(images),
        origin=origin.as_dict(),
        list_digest=_digest(stores, origin, outcomes),
        next_id=given.next_id,
        classes=None if classes is None else classes.names,
        merged_from=[files.redact(store.url) for store in stores],
        merged_levels=merged_levels(stores, prefixes),
    )
    repeated = sum(map(len, stores)) - len(given.ids)
    stats = _joined_stats(stores)[bests]
    return MergePlan(manifest, images, stats, sources, repeated, given.renumbered)


def has_same_shards(one: Manifest, other: Manifest) -> bool:
    """Whether a shard's files would be at home in either store."""
    return all(one.arrays[name] == other.arrays[name] for name in (*DATA_ARRAYS, "info"))


def _digest(stores: Sequence[Store], origin: Origin, outcomes: np.ndarray) -> str:
    """Identify a merge by all that goes into it, so that only the same one can resume it."""
    own = stores[0].manifest
    lists = [(store.manifest.list_digest, store.manifest.revision) for store in stores]
    about = json.dumps([own.settings, own.fingerprint, origin.as_dict(), lists], sort_keys=True)
    digest = hashlib.sha256(about.encode())
    digest.update(outcomes.view(np.uint8).data)  # with each image's status and checksum
    return digest.hexdigest()


def _require_alike(stores: Sequence[Store]) -> None:
    first = stores[0]
    for store in stores[1:]:
        differences = store.manifest.other_settings(first.settings)
        if not differences and store.manifest.fingerprint != first.manifest.fingerprint:
            differences = [writer.model_difference(store.manifest, first.manifest)]
        if differences:
            raise files.refusal(
                store.url,
                f"was made with {' and '.join(differences)} as {first.url} was; a store never "
                "mixes two, so run one of them again as the other was made, into a new store",
            )


def _find_repeats(
    every: ImageList, outcomes: np.ndarray, stores: Sequence[Store], store_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each row is its key's first, and for those, the row with the best result."""
    is_first, best = every.removed == 0, np.arange(len(every))
    if len(set(every.keys)) == len(every):
        return is_first, best
    statuses, checksums = outcomes["status"], outcomes[FILE_CHECKSUM]
    merit = np.select(
        [statuses == Status.OK, statuses > Status.OK], [2, 1]
    )  # done, failed, neither
    first_of: dict[str, int] = {}
    for index in np.flatnonzero(is_first).tolist():
        first = first_of.setdefault(every.keys[index], index)
        if first == index:
            continue
        is_first[index] = False
        rival = best[first]
        one, other = checksums[rival].item(), checksums[index].item()  # zeros if never read
        if any(one) and any(other) and one != other:
            names = " and ".join(files.redact(stores[store_of[i]].url) for i in (rival, index))
            raise RegionmillError(
                f"{every.keys[index]} has two different contents in {names}; bring both up to date "
                "with `regionmill run --update`"
            )
        if merit[index] > merit[rival]:
            best[first] = index
    return is_first, best


def _give_ids(stores: Sequence[Store], every: ImageList, chosen: list[int]) -> GivenIds:
    """Keep the chosen rows' ids, but for those that another key has, or had in the first store."""
    retired = np.flatnonzero(every.removed[: stores[0].manifest.count]).tolist()
    return give_ids(
        keys=[every.keys[index] for index in chosen],
        wanted=[every.ids[index] for index in chosen],
        earlier_keys=[every.keys[index] for index in retired],
        earlier_ids=[every.ids[index] for index in retired],
        next_id=max(store.manifest.next_id for store in stores),
    )


def _resharded(stores: Sequence[Store], images: int) -> Manifest:
    """Return the first store's manifest with the merged store's shards.

    They are the largest store's, so that its files can be copied, unless those are much too small.
    """
    first, largest = stores[0].manifest, max(stores, key=len)
    resolution = first.settings["resolution"]
    size = layout.shard_size(images, first.settings["method"], resolution)
    if len(stores) > 1 and largest.shard_size >= max(size // 4, _MIN_COPIED_SHARD):
        size = largest.shard_size
    arrays = layout.result_arrays(size, first.settings["top_k"], resolution)
    return replace(first, shard_size=size, arrays=arrays, revision=0)


def _lay_out(
    stores: Sequence[Store], merged: Manifest, is_first: np.ndarray, store_of: np.ndarray
) -> np.ndarray:
    """Return the index that gives each merged row its key, or NONE for a row without an image.

    A large store keeps its images' places in their shards, so that whole files can be copied. That
    leaves some rows unused. Other stores are packed without gaps.
    """
    may_copy = len(stores) > 1 and merged.shard_size >= _MIN_COPIED_SHARD
    parts: list[np.ndarray] = []
    for number, store in enumerate(stores):
        indices = np.flatnonzero(store_of == number)
        is_used = is_first[indices]
        is_dense = (~is_used).mean() <= _MAX_UNUSED
        if may_copy and is_dense and has_same_shards(store.manifest, merged):
            to_next_shard = -sum(map(len, parts)) % merged.shard_size
            parts += [np.full(to_next_shard, NONE), np.where(is_used, indices, NONE)]
        else:
            parts.append(indices[is_used])
    return np.concatenate(parts)


def _joined_classes(
    stores: Sequence[Store], indices: np.ndarray, store_of: np.ndarray
) -> Classes | None:
    if all(store.manifest.classes is None for store in stores):
        return None
    parts = []
    for number, store in enumerate(stores):
        own = indices[store_of == number].astype(np.int32)
        own[store.listed.removed_in() > 0] = -1  # theirs may be of an earlier numbering
        parts.append(Classes(store.manifest.classes or [], own))
    return Classes.joined(parts)


def _joined_stats(stores: Sequence[Store]) -> FileStats:
    parts = [read_stats(store.url, store.manifest.count) for store in stores]
    sizes = np.concatenate([part.sizes for part in parts])
    return FileStats(sizes, np.concatenate([part.versions for part in parts]))
