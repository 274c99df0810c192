"""`regionmill.run`: plan, schedule the shards, and sum up."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import cloudpickle
import numpy as np

from regionmill.keywords import with_keywords
from regionmill.pipeline.cluster import MAX_CHILDREN, Cluster
from regionmill.pipeline.evaluate import measure_store
from regionmill.pipeline.plan import (
    IMAGE_TIMEOUT,
    Plan,
    RunOptions,
    earlier_listing,
    make_plan,
    wanted_ids,
)
from regionmill.pipeline.rle_files import RleFiles
from regionmill.pipeline.run_log import RunLogger
from regionmill.pipeline.schedule import map_tasks
from regionmill.pipeline.summary import Summary, sum_up
from regionmill.pipeline.worker import ImageSearch, ShardSearch, library_versions
from regionmill.progress import Progress, shown
from regionmill.proposer import Proposer
from regionmill.regions.exif import Orientation
from regionmill.settings import SettingKeywords, Settings
from regionmill.storage import files, voc
from regionmill.storage.files import Location
from regionmill.storage.sources import Source, SourceLike, open_source
from regionmill.storage.store import revisions, writer
from regionmill.storage.store.manifest import REVISIONS, RUNS, Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.truth import Matching, match, open_truth

if TYPE_CHECKING:
    from distributed import Client

# On more than `MAX_CHILDREN` cores, a longer run than this repays the start of a local Dask
# cluster, which gives each child process a parent of its own.
_SMALL_RUN = 2000  # images


class RunSettings(SettingKeywords, total=False):
    """The settings that `run` takes as keywords. It tells an omitted `top_k` from None."""

    top_k: int | None


@with_keywords(Settings)
def run(
    source: SourceLike,
    store: Location,
    method: str | None = None,
    *,
    update: bool = False,
    allow_removal: bool = False,
    retry_failed: bool = False,
    split: str | None = None,
    images: Location | None = None,
    truth: Location | None = None,
    skip_difficult: bool = False,
    keep_crowds: bool = False,
    truth_orientation: Orientation | None = None,
    coco: Location | None = None,
    model: Location | None = None,
    backbone: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    part: tuple[int, int] = (0, 1),
    max_failed: float | None = None,
    image_timeout: int = IMAGE_TIMEOUT,
    progress: bool = True,
    **settings: Unpack[RunSettings],
) -> Summary:
    """Propose regions for every image of a source, into a store. Repeat the call to resume.

    Parameters
    ----------
    source : path, URL, or list of them
        A folder, a text file of paths, a VOC root, a COCO file, tar, zip or Parquet files, or the
        images' paths.
    store : path or URL
        The store to make, resume or update.
    method : {"fast", "deep", "gls", "multicue"}, optional
        How to search. By default the store's method, or "fast" for a new store.
    update : bool
        Search the images that were added or changed since the last run, and drop those that are
        gone. Without it, any such difference is refused.
    allow_removal : bool
        Let an update drop more than a tenth of a store of over 20 images.
    retry_failed : bool
        Try every failed image again, and not only those whose files have changed.
    split : str, optional
        Which images of a VOC root or of Parquet files, such as "val".
    images : path or URL, optional
        The folder of a COCO file's, a VOC root's or a list's images, if it is not the usual one.
    truth : path or URL, optional
        Ground truth to measure recall against. New images take their ids from a COCO file.
    skip_difficult, keep_crowds, truth_orientation
        How to read `truth`, as for `evaluate`.
    coco : path or URL, optional
        A folder for COCO RLE results, a file for each shard.
    model, backbone : path, optional
        As for `propose`.
    workers : int, optional
        How many of this machine's cores to use. By default, every usable one.
    scheduler : str, optional
        The address of a Dask scheduler to run on instead.
    client : distributed.Client, optional
        A Dask client to run on instead. It is left open.
    part : (int, int)
        (i, n) does every n-th shard from the i-th, as one task of a job array does.
    max_failed : int or float, optional
        How many images (an int) or what share (a float) may fail. By default, ten or 1%.
    image_timeout : int
        The seconds after which an image counts as hung.
    progress : bool
        Whether to show progress on standard error.
    **settings
        `top_k`, `resolution`, `objects` and the other keywords of `regionmill.Settings`. A rerun
        takes those that it omits from the store.

    Returns
    -------
    Summary
        The store, what was done and what failed, and the recall if there is `truth`.

    Raises
    ------
    TooManyFailed
        Once the run has ended, if more than `max_failed` images failed, or all did.
    RegionmillError
        If the input is refused, the store was made otherwise, or a fault stops the run.

    Examples
    --------
    >>> summary = regionmill.run("photos", "photos.zarr", top_k=100)
    >>> summary.done, summary.failed
    (120, {'broken.jpg': 'truncated file'})
    >>> regionmill.run("photos", "photos.zarr", update=True).changes.added
    ['new.jpg']
    """
    url = files.normalize(store)
    cluster = Cluster(workers, scheduler, client)
    options = RunOptions(update, allow_removal, retry_failed, part, image_timeout)
    rle_folder = None if coco is None else files.normalize(coco)
    existing = revisions.current_manifest(url)
    given: dict[str, Any] = dict(settings)
    if method is not None:
        given["method"] = method
    if existing is not None:
        writer.require_same_settings(url, existing, given)

    with shown(progress):
        known = None if existing is None else partial(earlier_listing, url)
        source_split, truth_split = voc.share_split(split, source, truth)
        listed = open_source(source, split=source_split, images=images, known=known)
        matching = None
        if truth is not None:
            labels = open_truth(
                truth,
                split=truth_split,
                keep_crowds=keep_crowds,
                truth_orientation=truth_orientation,
            )
            matching = match(labels, listed.keys)
            matching.check(listed)

        if existing is None:
            defaults = {"orientation": default_orientation(listed, truth is not None)}
        else:
            defaults = existing.settings
        weights = _weight_files(existing, model=model, backbone=backbone)
        proposer = Proposer.load(Settings.of(**defaults | given), **weights)
        summary = run_source(
            proposer, listed, url, options, cluster, weights, matching, skip_difficult, rle_folder
        )
    summary.check(max_failed)
    return summary


def run_source(
    proposer: Proposer,
    source: Source,
    url: str,
    options: RunOptions,
    cluster: Cluster,
    weights: dict[str, str] | None = None,
    matching: Matching | None = None,
    skip_difficult: bool = False,
    rle_folder: str | None = None,
) -> Summary:
    """Do what `run` does, for a listed source and any proposer. The URLs are normalised."""
    started = time.monotonic()
    ids = wanted_ids(source, matching)
    new_manifest = writer.first_manifest(
        source, proposer.settings, proposer.fingerprint, ids.category_id, weights
    )
    rles = None
    if rle_folder is not None:
        rles = RleFiles.checked(rle_folder, url, Manifest.read(url) or new_manifest)
        rles.require_space(source, _readable_image(source), parts=options.part[1])
    plan = make_plan(url, new_manifest, source, ids, options)

    with ExitStack() as stack:
        cluster = _with_client(stack, cluster, plan)
        if rles is not None:
            rles.prepare(plan.store, will_change=bool(plan.to_search.any() or plan.changes))
        tried = _search(plan, proposer, cluster, options.image_timeout, rle_folder)
        if rles is not None:
            rles.write(plan.store, plan.part_shards, cluster)
        figures = None
        if matching is not None:
            by_position = replace(matching, indices=matching.indices[plan.indices])
            shards = plan.part_shards
            figures = measure_store(plan.store, by_position, skip_difficult, cluster, shards)
    _remove_partial_files(plan.store, rles)
    seconds = time.monotonic() - started
    return sum_up(plan, ids, tried, seconds, figures, options.part)


def default_orientation(source: Source, has_truth: bool = False) -> str:
    """Return the frame for a source: labels refer to stored pixels, and people see upright ones."""
    return "stored" if has_truth or source.origin.annotated else "upright"


def _weight_files(existing: Manifest | None, **given: Location | None) -> dict[str, str]:
    """Return the user's own weights: those given, or else those that the store names."""
    recorded = {} if existing is None else existing.weights
    still_there = {name: path for name, path in recorded.items() if os.path.exists(path)}
    return still_there | {name: os.path.abspath(path) for name, path in given.items() if path}


def _with_client(stack: ExitStack, cluster: Cluster, plan: Plan) -> Cluster:
    """Connect once for the whole run, or start a local Dask cluster where that pays."""
    if cluster.is_local and plan.to_search.sum() > _SMALL_RUN and cluster.cores > MAX_CHILDREN:
        from regionmill.pipeline.dask_clients import local_client

        workers = min(cluster.cores, len(plan.shards_with_work()[0]))
        return Cluster(client=stack.enter_context(local_client(workers)))
    return stack.enter_context(cluster.connected())


def _search(
    plan: Plan, proposer: Proposer, cluster: Cluster, image_timeout: int, rle_folder: str | None
) -> int:
    """Do the shards that have work, and return how many images were tried."""
    store, root = plan.store, plan.source.origin.root
    shards, sizes = plan.shards_with_work()
    # After a move, the run's log gives readers the new root. `store` must not cache the old one.
    if not shards and files.without_credentials(root) == Store(store.url).origin.root:
        return 0
    total = int(plan.in_part.sum())
    done_before = total - sum(sizes)
    progress = Progress("searching", total, initial=done_before)
    logger = RunLogger(store.url, root, lambda: progress.done - done_before)
    if cluster.is_local:
        logger.add_versions(library_versions())

    image_search = cloudpickle.dumps(ImageSearch(proposer, store.manifest))
    sample = None if cluster.is_local else _readable_image(plan.source)
    search = ShardSearch(store.shards, image_search, image_timeout, logger.file, sample, rle_folder)
    results = map_tasks(search, map(plan.task, shards), sizes, cluster, progress, ordered=False)
    with progress, logger, closing(results):
        for result in results:
            logger.add(result)
    return logger.tried


def _readable_image(source: Source) -> Source | None:
    """Return one image that this machine can read, out of a few from all over the source."""
    for position in np.unique(np.linspace(0, len(source) - 1, 8, dtype=int)).tolist():
        with suppress(OSError):
            source.read(position)
            return source[position : position + 1]
    return None


def _remove_partial_files(store: Store, rles: RleFiles | None) -> None:
    """Once all parts have finished, clear away what killed writers left."""
    with_images = {shard for shard in range(store.shard_count) if store.positions(shard)}
    if with_images.issubset(store.shards.marked()):
        for name in ("", RUNS, REVISIONS, *store.manifest.arrays):
            files.remove_partial_files(files.join(store.url, name))
        if rles is not None and rles.is_finished():
            files.remove_partial_files(rles.folder)
