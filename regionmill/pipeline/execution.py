"""The course of a run: check all that can be checked, find what is left to do, and do it."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import cloudpickle
import numpy as np

from regionmill.errors import RegionmillError
from regionmill.evaluation import recall
from regionmill.methods import METHODS
from regionmill.pipeline.counts import Counts, survey
from regionmill.pipeline.dispatch import Dispatch
from regionmill.pipeline.image_work import ImageWork
from regionmill.pipeline.job import Job
from regionmill.pipeline.old_cluster import Cluster, installed
from regionmill.pipeline.progress import Progress
from regionmill.pipeline.rle_files import RleFiles
from regionmill.pipeline.summary import Summary
from regionmill.proposer import Proposer
from regionmill.storage import files
from regionmill.storage.sources import Source
from regionmill.storage.store import writer
from regionmill.storage.store.manifest import RUNS, Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.truth import Matching

IMAGE_TIMEOUT = 300


@dataclass(frozen=True)
class Execution:
    """`run`, for a listed source and any proposer. URLs are normalised."""

    proposer: Proposer
    source: Source
    url: str
    cluster: Cluster = Cluster()  # noqa: RUF009 (it is frozen)
    weights: dict[str, str] | None = None
    matching: Matching | None = None
    skip_difficult: bool = False
    rle_folder: str | None = None
    part: tuple[int, int] = (0, 1)
    image_timeout: int = IMAGE_TIMEOUT
    progress: bool = True

    def __post_init__(self) -> None:
        index, parts = self.part
        if not 0 <= index < parts:
            raise RegionmillError(f"part I/N needs I from 0 to N - 1, not {index}/{parts}")
        if self.image_timeout < 1:
            raise RegionmillError(f"image_timeout must be 1 s or more, not {self.image_timeout}")
        if self.rle_folder is not None:
            outer, inner = sorted([f"{self.url}/", f"{self.rle_folder}/"], key=len)
            if inner.startswith(outer):
                raise RegionmillError(
                    f"{files.redact(self.rle_folder)}: the store and the RLE files need separate "
                    "folders, neither inside the other"
                )

    def run(self) -> Summary:
        started = time.monotonic()
        source = _with_ids_of_truth(self.source, self.matching)
        manifest = self._manifest(source.category_id)
        mine = range(self.part[0], manifest.shard_count, self.part[1])
        sample = _readable_image(source)
        rles = self._rle_files(manifest, source, mine, sample)

        manifest = writer.create_or_continue(self.url, manifest, source)
        store = Store(self.url)
        counts = survey(store.shards, mine)
        todo = [shard for shard in mine if shard not in counts or counts[shard].unreadable]
        without_rles = [] if rles is None else rles.prepare(mine, stale=todo)
        dispatch = Dispatch(store, source, counts, rles, self.matching, self.skip_difficult)
        total, tried = _images_in(manifest, mine), _images_in(manifest, todo)
        if busy := mine if self.matching is not None else without_rles or todo:
            work = cloudpickle.dumps(ImageWork(self.proposer, manifest))
            root, show = source.origin.root, self.progress
            with (
                self.cluster.connected(len(busy), _images_in(manifest, busy)) as client,
                closing(Progress(self.url, root, total, total - tried, show)) as meter,
            ):
                job = Job(
                    meter.name, store.shards, work, sample, self.image_timeout, self.rle_folder
                )
                with installed(client, job):
                    dispatch.run(client, meter, todo, without_rles)
        _tidy(store, rles)

        figures = None
        if self.matching is not None:
            unmatched = recall.counted(truth_without_images=self.matching.truth_without_images)
            figures = (dispatch.tally + unmatched).as_dict()
        seconds = time.monotonic() - started
        return Summary(store, sum(counts.values(), Counts()), tried, seconds, figures, self.part)

    def _manifest(self, category_id: int) -> Manifest:
        """That of the store, if there is one and it is of this very run; else a new one."""
        settings = self.proposer.settings
        size = shard_size(len(self.source), settings.method)
        frozen = settings.as_dict(), self.proposer.fingerprint, category_id, self.weights
        asked = Manifest.plan(self.source, size, *frozen)
        if (existing := writer.existing_manifest(self.url)) is None:
            return asked
        writer.refuse_differences(self.url, existing.differences(asked))
        return existing

    def _rle_files(
        self, manifest: Manifest, source: Source, mine: range, sample: Source | None
    ) -> RleFiles | None:
        if self.rle_folder is None:
            return None
        rles = RleFiles.of(self.rle_folder, manifest, source)
        if images := _images_in(manifest, rles.missing(mine)):
            estimate = rles.require_space(images, self.proposer.settings.top_k, sample)
            if self.progress:
                print(estimate, file=sys.stderr)
        return rles


def shard_size(images: int, method: str) -> int:
    """At least 16 shards, and 256 for large machines once each is worth its four files."""
    return max(1, min(images // 16, max(32, images // 256), METHODS[method].max_shard_size))


def _images_in(manifest: Manifest, shards: Iterable[int]) -> int:
    return sum(len(manifest.positions(shard)) for shard in shards)


def _readable_image(source: Source) -> Source | None:
    """One image that this machine can read, to try the workers with."""
    for position in range(0, len(source), -(-len(source) // 8)):
        with suppress(OSError):
            source.read(position)
            return source[position : position + 1]
    return None


def _with_ids_of_truth(source: Source, matching: Matching | None) -> Source:
    """Take COCO truth's ids, which COCOeval needs. Images that it lacks get ids above them all."""
    if matching is None or (known := matching.truth.ids) is None:
        return source
    source = replace(source, category_id=matching.truth.category_id)
    if not all(isinstance(image_id, int) for image_id in known):
        return source
    ids = np.array(known, np.int64)
    spare = source.ids if source.origin.kind == "coco" else ids.max() + 1 + source.ids
    return replace(source, ids=np.where(matching.indices >= 0, ids[matching.indices], spare))


def _tidy(store: Store, rles: RleFiles | None) -> None:
    """Once all parts have finished, clear away the partial files of killed writers."""
    if len(store.shards.marked()) == store.shard_count:
        for name in ("", RUNS, *store.manifest.arrays):
            files.remove_partial_files(files.join(store.url, name))
        if rles is not None and not rles.missing(range(store.shard_count)):
            files.remove_partial_files(rles.folder)
