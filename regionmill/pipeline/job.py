"""A run on a Dask worker: the plugin that carries it there, and the task that does one shard.

The task reads images and writes the shard, and an isolated process does the rest. So an image that
crashes or hangs is known by name and costs no worker, and a lost worker is never an image's fault.
"""

from __future__ import annotations

import asyncio
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from distributed import WorkerPlugin, get_worker

import regionmill
from regionmill.errors import RegionmillError
from regionmill.pipeline.counts import Counts
from regionmill.pipeline.processes import Pool, ProcessDied
from regionmill.storage import files
from regionmill.storage.sources import Source
from regionmill.storage.store.records import Status
from regionmill.storage.store.runs import log_file
from regionmill.storage.store.shards import DamagedStore, Shards
from regionmill.storage.store.writer import Row, write_shard

_TRIES = 2  # an image has failed when it has ended its own process this often
_READ_AHEAD = 4
_LARGEST_FILE = 2**30
_CHECK_SECONDS = 45


class Outcome(NamedTuple):
    counts: Counts
    timed_images: int
    stage_seconds: Counter[str]


@dataclass(eq=False)
class Job(WorkerPlugin):
    """All that a worker needs for a run. The scheduler sends it once to each, late joiners too."""

    name: str
    shards: Shards
    work: bytes = field(repr=False)  # a pickled ImageWork, with the weights
    sample: Source | None = field(repr=False)  # one image that the client could read
    image_timeout: int
    rle_folder: str | None
    version: str = field(default_factory=lambda: regionmill.__version__)
    idempotent = True

    def setup(self, worker: Any) -> None:
        # Workers in one process are given copies, so each has its own pool.
        self.pool, self.checked = Pool(self.work, self.image_timeout), False
        self.pool.start_one()

    def teardown(self, worker: Any) -> None:
        self.pool.close()

    def check(self, address: str) -> None:
        """Refuse a worker that has another version, or cannot reach what the run uses."""
        if self.checked:
            return
        problem = f"has regionmill {regionmill.__version__}, not {self.version}"
        try:
            if regionmill.__version__ != self.version:
                raise RegionmillError("install the same version everywhere")
            if self.sample is not None:
                problem = f"cannot read {self.sample.origin.url(self.sample.keys[0])}"
                self.sample.read(0)
            problem = f"cannot reach the store {self.shards.url}"
            log = log_file(self.shards.url, self.name)
            files.read(log)
            probe = files.join(log.rpartition("/")[0], f".{uuid.uuid4().hex}")
            files.write(probe, b"")
            files.remove(probe)
            if self.rle_folder is not None and files.is_local(self.rle_folder):
                problem = f"cannot reach {self.rle_folder}"
                if not files.exists(self.rle_folder):
                    raise RegionmillError("no such folder")
        except (OSError, RegionmillError) as error:
            kind = (
                files.TransientError if isinstance(error, files.TransientError) else RegionmillError
            )
            message = f"worker {address} {problem}: {files.describe(error)}"
            raise kind(files.redact(message)) from None
        self.checked = True

    def propose(self, data: bytes) -> tuple[Row, dict[str, float]]:
        if len(data) >= _LARGEST_FILE:
            return Row.failed(Status.BAD, "too large: the limit for a file is 1 GiB"), {}
        for _ in range(_TRIES):
            with self.pool.borrow() as process:
                try:
                    return process.call(data)  # type: ignore[no-any-return]
                except ProcessDied as error:
                    if self.pool.closed:
                        raise
                    cause = f"{error}, twice"
        return Row.failed(Status.CRASHED, cause), {}


async def check_worker(name: str, dask_worker: Any) -> None:
    """`Job.check` for `Client.run`, off the worker's event loop."""
    if (job := dask_worker.plugins.get(name)) is None:
        return  # it is joining now, and its first task checks it
    try:
        await asyncio.wait_for(asyncio.to_thread(job.check, dask_worker.address), _CHECK_SECONDS)
    except TimeoutError:
        message = f"gets no answer from the source or the store in {_CHECK_SECONDS} s"
        raise RegionmillError(f"worker {dask_worker.address} {message}") from None


def do_shard(name: str, shard: int, source: Source, report_seconds: float) -> Outcome:
    """Give each image of a shard its row, keeping those that it has, and write the shard.

    Repeating it is harmless. It reports its progress as events under the run's name.
    """
    worker = get_worker()
    job: Job | None = worker.plugins.get(name)
    if job is None:
        raise ProcessDied(f"worker {worker.address} is joining or leaving")
    job.check(worker.address)
    rows = _kept_rows(job.shards, shard)
    wanted = [index for index in range(len(source)) if index not in rows]
    seconds: Counter[str] = Counter()
    timed, reported = 0, time.monotonic()
    for index, reading in zip(wanted, _read_ahead(source, wanted), strict=True):
        try:
            data = reading.result()
        except OSError as error:
            rows[index] = Row.failed(Status.UNREADABLE, f"cannot read: {files.describe(error)}")
            continue
        rows[index], stages = job.propose(data)
        seconds.update(stages)
        timed += bool(stages)
        if time.monotonic() > reported + report_seconds:
            worker.log_event(name, (shard, len(rows)))
            reported = time.monotonic()
    ordered = [rows[index] for index in range(len(source))]
    if wanted:
        write_shard(job.shards.url, job.shards.manifest, shard, ordered)
    return Outcome(Counts.of(np.array([row.info for row in ordered])), timed, seconds)


def _kept_rows(shards: Shards, shard: int) -> dict[int, Row]:
    again = (Status.PENDING, Status.UNREADABLE)
    with suppress(DamagedStore):
        return {i: row for i, row in enumerate(shards.rows(shard)) if row.info.status not in again}
    return {}


def _read(source: Source, index: int) -> bytes:
    # Remote files are asked for whole, because S3 refuses any range of an empty one.
    local = files.is_local(source.origin.url(source.keys[index]))
    return source.read(index, _LARGEST_FILE if local else None)


def _read_ahead(source: Source, wanted: Sequence[int]) -> Iterator[Future[bytes]]:
    """Reads in order, a few at once, so that slow storage does not leave the core idle."""
    with ThreadPoolExecutor(_READ_AHEAD) as threads:
        reads: deque[Future[bytes]] = deque()
        for index in wanted:
            reads.append(threads.submit(_read, source, index))
            if len(reads) > _READ_AHEAD:
                yield reads.popleft()
        yield from reads
