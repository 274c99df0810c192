"""Decide what a merged store holds: its root, its keys and ids, and where each row comes from."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.sources import Classes, FileStats, Origin
from regionmill.storage.store import layout, writer
from regionmill.storage.store.ids import give_ids
from regionmill.storage.store.image_list import ImageList
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import DATA_ARRAYS, INFO_COLUMN, Status
from regionmill.storage.store.runs import read_stats

_FILE_KINDS = {"folder", "list", "coco"}  # in these, a key is a file's path from the root
_MAX_UNUSED = 0.1  # of a store's rows, if its shards are to be copied as they are
_MIN_COPIED_SHARD = 32  # images
_CHECKSUM = [INFO_COLUMN["image_bytes"], INFO_COLUMN["image_crc32c"]]


@dataclass(frozen=True, eq=False)
class MergePlan:
    """The merged store. Its arrays go by row."""

    manifest: Manifest
    images: ImageList
    stats: FileStats
    sources: np.ndarray  # int64 (n, 2): the store and the row that each comes from, or -1 and -1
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
    origin, prefixes = _common_origin(stores)
    # From here on, an index counts the rows of all the stores, one store after another.
    every = ImageList.joined([_rerooted(s, p) for s, p in zip(stores, prefixes, strict=True)])
    counts = [store.manifest.count for store in stores]
    store_of = np.repeat(np.arange(len(stores)), counts)
    row_of = np.concatenate([np.arange(count) for count in counts])
    outcomes = np.concatenate([store.shards.outcomes() for store in stores])
    is_first, best = _find_repeats(every, outcomes, stores, store_of)

    own = stores[0].manifest
    shard_size = _shard_size(stores, int(is_first.sum()))
    arrays = layout.result_arrays(shard_size, own.settings["top_k"], own.settings["resolution"])
    manifest = replace(own, shard_size=shard_size, arrays=arrays, revision=0)
    firsts = _lay_out(stores, manifest, is_first, store_of)
    is_used = firsts >= 0
    chosen = np.where(is_used, best[firsts], -1)

    retired = np.flatnonzero(every.removed[: counts[0]]).tolist()
    used = firsts[is_used].tolist()
    given = give_ids(
        [every.keys[index] for index in used],
        [every.ids[index] for index in used],
        [every.keys[index] for index in retired],
        [every.ids[index] for index in retired],
        max(store.manifest.next_id for store in stores),
    )
    ids = iter(given.ids)
    classes = _joined_classes(stores, every.classes, store_of)
    images = ImageList(
        keys=[every.keys[index] if index >= 0 else "" for index in firsts.tolist()],
        ids=[next(ids) if has_image else -1 for has_image in is_used.tolist()],
        spans=np.where(is_used[:, None], every.spans[chosen], -1),
        classes=np.where(is_used, -1 if classes is None else classes.indices[chosen], -1),
        replaces=np.full(len(firsts), -1),
        removed=(~is_used).astype(np.uint32),
    )

    sources = np.where(is_used[:, None], np.column_stack([store_of, row_of])[chosen], -1)
    manifest = replace(
        manifest,
        count=len(images),
        origin=origin.as_dict(),
        list_digest=_digest(stores, origin, outcomes),
        next_id=given.next_id,
        classes=None if classes is None else classes.names,
        merged_from=[files.redact(store.url) for store in stores],
    )
    repeated = sum(map(len, stores)) - len(used)
    stats = _joined_stats(stores)[chosen]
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
    digest.update(outcomes.data)  # with each image's status and checksum
    return digest.hexdigest()


def _require_alike(stores: Sequence[Store]) -> None:
    first = stores[0]
    for store in stores[1:]:
        differences = store.manifest.other_settings(first.settings)
        fingerprints = store.manifest.fingerprint, first.manifest.fingerprint
        if not differences and fingerprints[0] != fingerprints[1]:
            differences = [writer.model_difference(*fingerprints)]
        if differences:
            raise files.refusal(
                store.url,
                f"was made with {' and '.join(differences)} as {first.url} was; a store never "
                "mixes two, so run one of them again as the other was made, into a new store",
            )


def _common_origin(stores: Sequence[Store]) -> tuple[Origin, list[str]]:
    """Return where all the images lie, and what each store's keys need in front to lead there."""
    origins = [store.origin for store in stores]
    kinds = {origin.kind for origin in origins}
    if len(kinds) > 1 and not kinds <= _FILE_KINDS:
        cause = f"its images come from sources of different kinds: {' and '.join(sorted(kinds))}"
        raise RegionmillError(f"one store cannot hold them all, since {cause}")
    kind = origins[0].kind if len(kinds) == 1 else "list"

    def needs_root(store: Store) -> bool:
        return store.origin.kind != "list" or not all(map(_is_absolute, store.keys))

    roots = [store.origin.root for store in stores if needs_root(store)] or [origins[0].root]
    levels = zip(*(root.split("/") for root in roots), strict=False)
    root = "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
    prefixes = [f"{origin.root[len(root) + 1 :]}/".lstrip("/") for origin in origins]
    is_a_folder = bool(root.rpartition("://")[2]) and not root.endswith(":/")
    # A key tells its archive by the extension, so no folder before that may have the same one.
    looks_packed = origins[0].packed and any(f".{kind}/" in p.lower() for p in prefixes)
    if len(set(roots)) > 1 and (looks_packed or not is_a_folder):
        places = " and ".join(map(files.redact, list(dict.fromkeys(roots))[:2]))
        raise RegionmillError(
            f"the images in {places} have no common root, so the loaders could not find them all; "
            "move them under one folder, and repeat each store's `run` there first"
        )
    suffixes = list(dict.fromkeys(suffix for origin in origins for suffix in origin.suffixes))
    return Origin(kind, root, suffixes), prefixes


def _is_absolute(key: str) -> bool:
    return key.startswith("/") or "://" in key


def _rerooted(store: Store, prefix: str) -> ImageList:
    images = ImageList.read(store.listed)
    if prefix:
        images.keys = [key if _is_absolute(key) else prefix + key for key in images.keys]
    return images


def _find_repeats(
    every: ImageList, outcomes: np.ndarray, stores: Sequence[Store], store_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each row is its key's first, and for those, the row with the best result."""
    is_first, best = every.removed == 0, np.arange(len(every))
    if len(set(every.keys)) == len(every):
        return is_first, best
    statuses, checksums = outcomes[:, 0], outcomes[:, _CHECKSUM]
    merit = np.select([statuses == Status.OK, statuses > Status.OK], [2, 1])
    first_of: dict[str, int] = {}
    for index in np.flatnonzero(is_first).tolist():
        first = first_of.setdefault(every.keys[index], index)
        if first == index:
            continue
        is_first[index], rival = False, best[first]
        one, other = checksums[rival].tolist(), checksums[index].tolist()
        if any(one) and any(other) and one != other:
            names = " and ".join(files.redact(stores[store_of[i]].url) for i in (rival, index))
            raise RegionmillError(
                f"{every.keys[index]} has two different contents in {names}; bring both up to date "
                "with `regionmill run --update`"
            )
        if merit[index] > merit[rival]:
            best[first] = index
    return is_first, best


def _shard_size(stores: Sequence[Store], images: int) -> int:
    """Keep the largest store's, so that its files can be copied, unless it is much too small."""
    largest = max(stores, key=len)
    ideal = layout.shard_size(images, largest.settings["method"], largest.settings["resolution"])
    is_near = len(stores) > 1 and largest.shard_size >= max(ideal // 4, _MIN_COPIED_SHARD)
    return largest.shard_size if is_near else ideal


def _lay_out(
    stores: Sequence[Store], merged: Manifest, is_first: np.ndarray, store_of: np.ndarray
) -> np.ndarray:
    """Return the index that gives each merged row its key, or -1 for a row without an image.

    A large store keeps its images' places in their shards, so that whole files can be copied. That
    leaves some rows unused. Other stores are packed without gaps.
    """
    may_copy = len(stores) > 1 and merged.shard_size >= _MIN_COPIED_SHARD
    parts: list[np.ndarray] = []
    for number, store in enumerate(stores):
        indices = np.flatnonzero(store_of == number)
        is_used = is_first[indices]
        if (
            may_copy
            and has_same_shards(store.manifest, merged)
            and (~is_used).mean() <= _MAX_UNUSED
        ):
            to_next_shard = -sum(map(len, parts)) % merged.shard_size
            parts += [np.full(to_next_shard, -1), np.where(is_used, indices, -1)]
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
