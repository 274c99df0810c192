"""Apply a function to each shard of a store, on this machine's cores."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from tqdm import tqdm

from regionmill.errors import RegionmillError
from regionmill.pipeline.processes import Pool, ProcessDied
from regionmill.storage import files
from regionmill.storage.store.reader import Store

T = TypeVar("T")

_WORTH_PROCESSES = 3.0  # seconds of work left; a process takes about one to start


def map_shards(
    store: Store,
    function: Callable[..., T],
    *extras: Iterable[Any],
    description: str = "",
    workers: int | None = None,
    shards: Sequence[int] | None = None,
    progress: bool = True,
) -> Iterator[T]:
    """Yield `function(store, shard, *its item of each of extras)` for each shard, in order.

    The function, which may be a closure, is sent to each process once. Without `workers`, the work
    starts in this process and spreads over all cores if it proves long enough to gain.
    """
    if workers is not None and workers < 1:
        raise RegionmillError(f"workers must be at least 1, not {workers}")
    chosen = range(store.shard_count) if shards is None else shards
    sizes = [len(store.manifest.positions(shard)) for shard in chosen]
    results = _results(partial(function, store), zip(chosen, *extras, strict=True), sizes, workers)
    bar = tqdm(desc=description, total=sum(sizes), unit=" images", delay=1, disable=not progress)
    with closing(results), bar:
        try:
            for size, result in zip(sizes, results, strict=True):
                bar.update(size)
                yield result
        except ProcessDied as error:
            raise RegionmillError(f"{files.redact(store.url)}: reading a shard {error}") from None


def usable_cores() -> int:
    """The cores that affinity and cgroups leave us."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)


def _results(
    function: Callable[..., T], calls: Iterator[Any], sizes: Sequence[int], workers: int | None
) -> Any:
    left = len(sizes)
    while left and workers in (None, 1):
        started = time.monotonic()
        result = function(*next(calls))
        seconds, left = time.monotonic() - started, left - 1
        yield result
        loading = left == len(sizes) - 1 and seconds < 2  # the first call also loads kernels
        if workers is None and not loading and left > 1 and seconds * left > _WORTH_PROCESSES:
            workers = usable_cores()
    if left and workers:
        yield from _in_processes(function, calls, min(workers, left))


def _in_processes(function: Callable[..., T], calls: Iterator[Any], workers: int) -> Iterator[T]:
    import cloudpickle

    def call(args: Any) -> Any:
        with pool.borrow() as process:
            return process.call(*args)

    waiting: deque[Future[T]] = deque()
    with ThreadPoolExecutor(workers) as threads, closing(Pool(cloudpickle.dumps(function))) as pool:
        for args in calls:
            waiting.append(threads.submit(call, args))
            if len(waiting) > workers:  # one more than can run, so that memory stays flat
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
