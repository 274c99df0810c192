"""`regionmill.merge`: join stores without searching again."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.merge_plan import NONE, MergePlan, has_same_shards, plan_merge
from regionmill.pipeline.schedule import map_tasks
from regionmill.progress import Progress, say, shown
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.store import revisions, runs, writer
from regionmill.storage.store.manifest import DamagedStore, Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import DATA_ARRAYS, Status
from regionmill.storage.store.rows import Row
from regionmill.storage.store.shards import Shards, checking
from regionmill.storage.threads import map_ahead

if TYPE_CHECKING:
    from distributed import Client

_SHARDS_IN_A_TASK = 32
_THREADS = 8  # copying mostly waits for the disk or the network


class _ShardCopy(NamedTuple):
    shard: int
    sources: np.ndarray  # as in `MergePlan`, for this shard's rows


def merge(
    stores: Iterable[Store | Location],
    out: Location,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    progress: bool = True,
) -> Store:
    """Join stores of equal settings into a new one, without searching again.

    An image that is in several counts once. An id that an earlier store has given to another image
    is replaced, with a warning. If the stores' images lie in different folders, the keys start
    from the folder that holds them all. Merging a single store gives a copy without the data of
    removed images. If the call is interrupted, repeat it.

    Parameters
    ----------
    stores : list of Store, path or URL
        The stores to join. They are not changed.
    out : path or URL
        The new store.
    workers, scheduler, client, progress
        As for `run`.

    Returns
    -------
    Store
        The new store.

    Raises
    ------
    RegionmillError
        If the stores' settings, models or algorithm versions differ, one key has two contents,
        the images have no common root, or `out` already holds something else.

    Examples
    --------
    >>> both = regionmill.merge(["2024.zarr", "2025.zarr"], "all.zarr")
    """
    given = [stores] if isinstance(stores, Store | str | os.PathLike) else list(stores)
    if not given:
        raise RegionmillError("name at least one store to merge")
    url, cluster = files.normalize(out), Cluster(workers, scheduler, client)
    inputs = [store if isinstance(store, Store) else Store(store) for store in given]
    for store in inputs:
        if f"{url}/".startswith(f"{store.url}/"):
            raise files.refusal(url, "is one of the stores to merge, or in one; name a new store")

    with shown(progress):
        plan = plan_merge(inputs)
        merged = _create(url, plan)
        _write_shards(inputs, merged, plan, cluster)
        runs.write_stats(url, plan.stats)
        for store in inputs:
            for name, log in runs.named_logs(store.url):
                runs.write_log(url, name, replace(log, root=merged.origin.root, ended=True))
        _report(inputs, merged, plan)
    return merged


def _create(url: str, plan: MergePlan) -> Store:
    """Write the list of images, unless an interrupted merge of the same stores has."""
    if revisions.current_manifest(url) is None:
        writer.commit_list(url, plan.manifest, plan.images)
    merged = Store(url)
    if (merged.manifest.list_digest, merged.manifest.revision) != (plan.manifest.list_digest, 1):
        raise files.refusal(url, "is another store; the last name must be that of a new one")
    return merged


def _write_shards(
    inputs: Sequence[Store], merged: Store, plan: MergePlan, cluster: Cluster
) -> None:
    size = merged.shard_size
    cut_short: dict[int, DamagedStore] = {}  # marks that an interrupted merge was copying
    merged.shards.outcomes(cut_short)
    done = set(merged.shards.marked()) - cut_short.keys()
    todo = [shard for shard in range(merged.shard_count) if shard not in done]
    copies = [_ShardCopy(shard, plan.sources[shard * size : (shard + 1) * size]) for shard in todo]
    starts = range(0, len(copies), _SHARDS_IN_A_TASK)
    tasks = [copies[start : start + _SHARDS_IN_A_TASK] for start in starts]
    sizes = [sum(len(merged.positions(copy.shard)) for copy in task) for task in tasks]
    write = partial(_write_several, [store.shards for store in inputs], merged.shards)
    with Progress("merging", len(merged), initial=len(merged) - sum(sizes)) as progress:
        list(map_tasks(write, tasks, sizes, cluster, progress))
    if files.is_local(merged.url):
        os.sync()  # the user may now delete the originals


def _write_several(inputs: Sequence[Shards], out: Shards, copies: Sequence[_ShardCopy]) -> None:
    """Write some shards: as whole files where their images keep their places, else row by row."""

    def write(copy: _ShardCopy) -> None:
        whole = _whole_source(inputs, out, copy)
        if whole is None:
            _gather_rows(inputs, out, copy)
        else:
            _copy_files(*whole, out, copy.shard)

    list(map_ahead(write, copies, _THREADS))


def _whole_source(
    inputs: Sequence[Shards], out: Shards, copy: _ShardCopy
) -> tuple[Shards, int] | None:
    """Return the store and the shard whose files can be copied as they are, if there is one."""
    places = np.flatnonzero(copy.sources["store"] != NONE)
    # An update will add rows to the last shard, so that must hold nothing past its end.
    if not len(places) or copy.shard == out.manifest.shard_count - 1:
        return None
    numbers, rows = copy.sources["store"][places], copy.sources["row"][places]
    source, size = inputs[numbers[0]], out.manifest.shard_size
    shard = int(rows[0]) // size
    keeps_places = (numbers == numbers[0]).all() and (rows == shard * size + places).all()
    if keeps_places and has_same_shards(source.manifest, out.manifest):
        return source, shard
    return None


def _copy_files(source: Shards, source_shard: int, out: Shards, shard: int) -> None:
    """Copy a shard, its mark last. Local files are not synced one by one, which would be slow."""
    if not files.exists(source.file("info", source_shard)):
        return
    causes = ["causes"] if files.exists(source.file("causes", source_shard)) else []
    for name in (*DATA_ARRAYS, *causes, "info"):
        original, target = source.file(name, source_shard), out.file(name, shard)
        with checking(original):
            if files.is_local(original) and files.is_local(target):
                os.stat(original)  # so that a missing file is blamed on its own store
                with files.refusing(target):
                    shutil.copyfile(original, target)
            else:
                files.write(target, files.read(original))


def _gather_rows(inputs: Sequence[Shards], out: Shards, copy: _ShardCopy) -> None:
    """Write a shard from rows that lie in several others."""
    read = cache(lambda number, shard: inputs[number].verified_rows(shard))
    gathered = [Row.pending()] * out.manifest.shard_size
    for place, (number, row) in enumerate(copy.sources.tolist()):
        if number != NONE:
            shard, source_place = divmod(row, inputs[number].manifest.shard_size)
            result = read(number, shard)[source_place]
            gathered[place] = _converted(inputs[number], row, result, out.manifest)
    if any(result.info.status != Status.PENDING for result in gathered):
        out.write(copy.shard, gathered)


def _converted(source: Shards, row: int, result: Row, manifest: Manifest) -> Row:
    """Return a row as the merged store holds it. Only one of format 1 needs compressing anew."""
    info = result.info
    if info.status != Status.OK or source.manifest.has_extras:
        return result
    checksum = info.image_bytes, info.image_crc32c
    return Row.of(manifest, source.proposals(row, result), info.exif, checksum)


def _report(inputs: Sequence[Store], merged: Store, plan: MergePlan) -> None:
    warn = logging.getLogger(__name__).warning
    if plan.repeated:
        say(f"In more than one store, and counted once: {plan.repeated:,} images.")
    if any(store.origin.root != merged.origin.root for store in inputs):
        say(f"Keys now start from {files.redact(merged.origin.root)}, such as {merged.keys[0]}.")
    if plan.renumbered:
        warn(f"Renumbered {plan.renumbered:,} images whose ids clashed with an earlier store's.")
    if any(store.category_id != merged.category_id for store in inputs):
        warn(f"The stores' COCO categories differ: results get the first's, {merged.category_id}.")
