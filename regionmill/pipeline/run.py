"""`regionmill.run`: propose for every image of a source, into a store."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
from distributed import Client

from regionmill.errors import RegionmillError
from regionmill.pipeline.execution import IMAGE_TIMEOUT, Execution
from regionmill.pipeline.graph import default_orientation
from regionmill.pipeline.old_cluster import Cluster
from regionmill.pipeline.summary import Summary
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.storage import files, voc
from regionmill.storage.files import Location
from regionmill.storage.sources import Origin, Source, open_source
from regionmill.storage.store import writer
from regionmill.storage.store.reader import Store
from regionmill.storage.store.shards import DamagedStore
from regionmill.storage.truth import match, open_truth


def run(
    source: Location,
    store: Location,
    method: str | None = None,
    *,
    split: str | None = None,
    images: Location | None = None,
    truth: Location | None = None,
    skip_difficult: bool = False,
    coco: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    part: tuple[int, int] = (0, 1),
    max_failed: float | None = None,
    image_timeout: int = IMAGE_TIMEOUT,
    progress: bool = True,
    **settings: Any,
) -> Summary:
    """Propose for every image of `source`, into the store at a path or URL. Repeat it to resume.

    source: a folder, a list of paths, a VOC root (with `split`), a COCO file (with `images`, if
        they are not in the usual folder), or tar archives.
    method, settings: as for `propose`, `top_k` and `model` among them. A rerun takes those that
        it omits from the store.
    truth: ground truth to measure recall against, as for `regionmill evaluate`.
    coco: a folder for COCO RLE results, a file for each shard.
    workers, scheduler, client: the size of a local cluster (default: every usable core), or the
        address of a Dask scheduler, or a Dask Client.
    part: (i, n) does every n-th shard from the i-th.
    max_failed: how many images (an int) or what share (a float) may fail. By default, ten or 1%.
        Past that, `TooManyFailed` is raised once the run has ended.
    image_timeout: the seconds after which an image counts as hung.
    """
    url, cluster = files.normalize(store), Cluster(workers, scheduler, client)
    existing = writer.existing_manifest(url)
    known = None if existing is None else partial(_frozen_list, Store(url))
    listed = open_source(source, split=split, images=images, known=known)
    if split is not None and listed.origin.kind != "voc" and not _is_voc(truth):
        raise RegionmillError(f"{files.redact(source)}: a split needs a VOC root, and this is none")
    matching = None
    if truth is not None:
        matching = match(open_truth(truth, split=split), listed.keys)
        matching.check(listed)

    given = settings | ({} if method is None else {"method": method})
    weights = {name: path for name in ("model", "backbone") if (path := given.pop(name, None))}
    defaults = {"orientation": default_orientation(listed, truth is not None)}
    if existing is not None:
        writer.refuse_differences(url, existing.other_settings(given))
        defaults = existing.settings
        weights = {k: v for k, v in existing.weights.items() if os.path.exists(v)} | weights
    summary = Execution(
        Proposer.load(Settings.of(**defaults | given), **weights),
        listed,
        url,
        cluster,
        weights={name: os.path.abspath(path) for name, path in weights.items()},
        matching=matching,
        skip_difficult=skip_difficult,
        rle_folder=None if coco is None else files.normalize(coco),
        part=part,
        image_timeout=image_timeout,
        progress=progress,
    ).run()
    summary.check(max_failed)
    return summary


def _is_voc(truth: Location | None) -> bool:
    return truth is not None and voc.is_root(files.normalize(truth))


def _frozen_list(store: Store, origin: Origin) -> Source | None:
    """The store's own list of tars that are unchanged, which saves reading through them again."""
    if origin.stamp != store.manifest.origin.get("stamp"):
        return None
    try:
        spans = store.shards.list_rows("entries", 0, len(store))[:, 1:]
        return Source(origin, list(store.keys), np.arange(len(store), dtype=np.int64), spans)
    except DamagedStore:
        return None
