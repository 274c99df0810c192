"""The work on one shard: read its images, have each one searched, and write the shard.

A worker reads and writes, and a child process decodes and searches. So an image that crashes or
hangs is known by name and costs no worker, and a lost worker is never an image's fault.
"""

from __future__ import annotations

import errno
import re
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import regionmill
from regionmill.errors import RegionmillError
from regionmill.pipeline.processes import Pool, ProcessDied
from regionmill.pipeline.workers import DrivesProcesses, report_progress
from regionmill.storage import files
from regionmill.storage.images import BadImage
from regionmill.storage.sources import Source
from regionmill.storage.store.manifest import DamagedStore, Manifest
from regionmill.storage.store.records import Status, image_checksum
from regionmill.storage.store.rows import Row
from regionmill.storage.store.shards import Shards
from regionmill.storage.threads import map_ahead

if TYPE_CHECKING:  # only the child process loads the methods
    from regionmill.proposer import Proposer

_TRIES = 2  # an image has failed when it has ended its own process this often
# Small files go to the child process several at a time, which saves waking threads for each.
_BATCH_BYTES, _BATCH_IMAGES = 256 << 10, 16
_LIBRARIES = ("numpy", "numba", "scipy", "pillow", "onnxruntime")
_OPENCV_BUILDS = tuple(f"opencv-{a}python{b}" for a in ("", "contrib-") for b in ("", "-headless"))

StageSeconds = dict[str, float]


class ShardTask(NamedTuple):
    shard: int
    images: Source  # all that the shard holds
    places: list[int]  # each one's row within the shard
    wanted: list[bool]  # whether it is to be searched, unless it has proposals by now


class ImageResult(NamedTuple):
    row: Row
    stage_seconds: StageSeconds  # empty if the image failed


class ShardResult(NamedTuple):
    tried: int  # images that the task read, or tried to
    timed: int  # those that succeeded
    stage_seconds: StageSeconds  # summed over those
    versions: dict[str, str]  # of the worker's libraries


@dataclass(eq=False)
class ShardSearch(DrivesProcesses):
    """The function that a run maps over its shards. Each worker gets it once."""

    shards: Shards
    image_search: bytes = field(repr=False)  # a pickled ImageSearch, which holds the weights
    image_timeout: int
    log_file: str  # of this run: a worker that sees it has the same store as the client
    sample: Source | None = field(repr=False)  # one image that the client could read
    rle_folder: str | None

    def open(self, cores: int) -> None:
        self._pool = Pool(self.image_search, cores, self.image_timeout)
        # With two at once, a shard takes over a core while another is written or has ended.
        self._batches_at_once = min(cores, 2)

    def close(self) -> None:
        self._pool.close()

    def check(self, worker: str) -> None:
        if self.sample is not None:
            url = self.sample.origin.url(self.sample.keys[0])
            with _blaming(f"worker {worker} cannot read {url}"):
                self.sample.read(0)
        with _blaming(f"worker {worker} cannot reach the store {self.shards.url}"):
            files.read(self.log_file)
            probe = files.join(self.log_file.rpartition("/")[0], f".{uuid.uuid4().hex}")
            files.write(probe, b"")
            files.remove(probe)
        if self.rle_folder is not None and files.is_local(self.rle_folder):
            with _blaming(f"worker {worker} cannot reach {self.rle_folder}"):
                if not files.exists(self.rle_folder):
                    raise RegionmillError("no such folder")

    def __call__(self, task: ShardTask) -> ShardResult:
        """Give each image of a shard its row, keeping those that it has. Repeating is harmless."""
        try:
            rows = self.shards.rows(task.shard)
        except DamagedStore:
            rows = [Row.pending()] * self.shards.manifest.shard_size
        todo = []
        for index, place in enumerate(task.places):
            status = rows[place].info.status
            if status == Status.PENDING or (task.wanted[index] and status != Status.OK):
                todo.append(index)

        stage_seconds: Counter[str] = Counter()
        tried = timed = 0
        planned = sum(task.wanted)  # the client's count, which knows nothing of damage
        contents = task.images.read_many(todo)
        searched = map_ahead(self._search, _batches(contents), self._batches_at_once)
        with closing(contents), closing(searched):
            for results in searched:
                for result in results:
                    rows[task.places[todo[tried]]] = result.row
                    stage_seconds.update(result.stage_seconds)
                    timed += bool(result.stage_seconds)
                    tried += 1
                report_progress(min(tried, planned))
        if todo:
            self.shards.write(task.shard, rows)
        return ShardResult(tried, timed, dict(stage_seconds), library_versions())

    def _search(self, batch: list[bytes | OSError]) -> list[ImageResult]:
        """Return a result for each image, given its file or the reason why that is unreadable."""
        found = iter(self._search_files([data for data in batch if not isinstance(data, OSError)]))
        return [_unreadable(data) if isinstance(data, OSError) else next(found) for data in batch]

    def _search_files(self, contents: list[bytes]) -> list[ImageResult]:
        """Have a child process search some files. If it dies, another goes on where it was."""
        results: list[ImageResult] = []
        deaths: Counter[int] = Counter()  # by index of the image
        while len(results) < len(contents):
            with self._pool.borrow() as process:
                try:
                    for result in process.map(contents[len(results) :]):
                        results.append(result)
                except ProcessDied as error:
                    if self._pool.closed:
                        raise
                    index = len(results)
                    deaths[index] += 1
                    if deaths[index] == _TRIES:
                        checksum = image_checksum(contents[index])
                        results.append(_failure(Status.CRASHED, f"{error}, twice", checksum))
        return results


def _batches(contents: Iterable[bytes | OSError]) -> Iterator[list[bytes | OSError]]:
    batch, size = [], 0
    for data in contents:
        batch.append(data)
        size += 0 if isinstance(data, OSError) else len(data)
        if size >= _BATCH_BYTES or len(batch) == _BATCH_IMAGES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _unreadable(error: OSError) -> ImageResult:
    status = Status.BAD if error.errno == errno.EFBIG else Status.UNREADABLE
    return _failure(status, f"cannot read: {files.describe(error)}")


def _failure(status: Status, cause: str, checksum: tuple[int, int] = (0, 0)) -> ImageResult:
    return ImageResult(Row.failed(status, cause, checksum), {})


@dataclass(frozen=True)
class ImageSearch:
    """From an image file's bytes to its row in the store. This runs in the child process."""

    proposer: Proposer
    manifest: Manifest

    def warm_up(self) -> None:
        """Compile and load first, so that no image is blamed for a fault or a kill meanwhile."""
        pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Row.of(self.manifest, self.proposer(pixels.repeat(6, 0).repeat(6, 1)), 1, (0, 0))

    def __call__(self, data: bytes) -> ImageResult:
        timer, checksum = _StageTimer(), image_checksum(data)
        try:
            pixels, exif, size = timer(self.proposer.decode)(data)
            proposals = self.proposer(pixels, timer, size)
            row = timer(Row.of, "compress")(self.manifest, proposals, exif, checksum)
        except BadImage as error:
            return _failure(Status.BAD, str(error), checksum)
        except MemoryError:
            return _failure(Status.UNREADABLE, "out of memory")
        except Exception as error:
            cause = f"the method failed: {type(error).__name__}: {files.describe(error)}"
            return _failure(Status.BAD, cause, checksum)
        return ImageResult(row, timer.seconds)


def load_libraries() -> None:
    """In a child that has no method yet, load what every method needs. Numba takes longest."""
    import regionmill.proposer  # noqa: F401
    from regionmill.regions.compaction import compacted
    from regionmill.regions.labelmap import LabelMap

    # Numba's first kernel imports much of SciPy to look for BLAS, which ours never call. A module
    # that is None counts as missing.
    sys.modules["scipy.linalg.cython_blas"] = None  # type: ignore[assignment]
    try:
        compacted(
            LabelMap.stretched(np.zeros((1, 1), np.uint16), (1, 1)), np.ones((1, 1), np.uint8)
        )
    finally:
        del sys.modules["scipy.linalg.cython_blas"]


class _StageTimer:
    """A recipe's `stage` that adds up the time of each function by its name."""

    def __init__(self) -> None:
        self.seconds: StageSeconds = {}

    def __call__(self, function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        name = name or function.__name__

        def timed(*args: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = function(*args, **options)
            self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started
            return result

        return timed


def timeout_in(cause: str) -> int | None:
    """Return the timeout that an image overran, if that is the recorded cause of its failure."""
    found = re.match(r"hung its process for (\d+) s", cause)
    return int(found[1]) if found else None


@cache
def library_versions() -> dict[str, str]:
    """Return the installed versions of the libraries that results depend on."""
    versions = {"regionmill": regionmill.__version__}
    for name in (*_LIBRARIES, *_OPENCV_BUILDS):
        for installed in metadata.distributions(name=name):
            versions.setdefault(name.partition("-")[0], installed.version)
    return versions


@contextmanager
def _blaming(problem: str) -> Iterator[None]:
    """Put `problem` before the cause of any failure to reach storage in this block."""
    try:
        yield
    except (OSError, RegionmillError) as error:
        kind = files.TransientError if isinstance(error, files.TransientError) else RegionmillError
        raise kind(files.redact(f"{problem}: {files.describe(error)}")) from None
