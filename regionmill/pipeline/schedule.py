"""The one way to map a function over shards, for `run`, `export`, `evaluate` and `status`.

A task must be safe to repeat: one whose worker is lost, or whose storage keeps timing out, is done
again. Only a bounded number of tasks are under way, so the client's memory stays flat.
"""

from __future__ import annotations

import queue
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from regionmill.errors import RegionmillError
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.processes import ProcessDied
from regionmill.pipeline.workers import DrivesProcesses, LocalWorkers, Reported, Workers
from regionmill.progress import Progress
from regionmill.storage import files
from regionmill.storage.store.reader import Store

Task = TypeVar("Task")
Result = TypeVar("Result")

_THIS_MACHINE = Cluster()
_WORTH_PROCESSES = 3.0  # seconds of work left; a process takes about one to start
_LOADING_SECONDS = 2.0  # the first task may spend so long loading kernels, which others need not
_MAX_STORAGE_FAULTS = 10  # each has already been retried for a minute
_TICK_SECONDS = 0.25


def map_shards(
    store: Store,
    function: Callable[..., Result],
    *extras: Iterable[Any],
    cluster: Cluster = _THIS_MACHINE,
    description: str,
    shards: Sequence[int] | None = None,
) -> Generator[Result, None, None]:
    """Yield `function(store, shard, *its item of each of extras)` for each shard, in order.

    `shards` defaults to all. The rest is as for `map_tasks`.
    """
    chosen = range(store.shard_count) if shards is None else shards
    sizes = [len(store.positions(shard)) for shard in chosen]
    tasks = zip(chosen, *extras, strict=True)
    with Progress(description, sum(sizes)) as progress:
        yield from map_tasks(partial(_on_shard, function, store), tasks, sizes, cluster, progress)


def map_tasks(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    sizes: Sequence[int],
    cluster: Cluster,
    progress: Progress,
    *,
    ordered: bool = True,
) -> Generator[Result, None, None]:
    """Yield `function(task)` for each task. Close the generator to stop the workers early.

    Parameters
    ----------
    function : callable
        It is sent to each worker once, so it may be large, and it may be a closure.
    tasks : iterable
        Plain data, taken only as workers become free.
    sizes : sequence of int
        The images in each task, which `progress` counts.
    cluster : Cluster
        By default the work starts in this process, and spreads over all cores if it proves long.
    progress : Progress
        It is updated several times a second, also while no task ends.
    ordered : bool
        Whether to yield in the order of `tasks`, or as they end.

    Raises
    ------
    RegionmillError
        If the scheduler is lost, or a task fails again and again. Any other exception of the
        function is raised as it is.
    """
    numbered = enumerate(tasks)
    left = len(sizes)
    may_start_here = cluster.is_local and cluster.workers in (None, 1)
    if may_start_here and not isinstance(function, DrivesProcesses):
        left = yield from _in_this_process(function, numbered, sizes, cluster, progress)
    if left:
        with _started_workers(function, cluster, left) as workers:
            yield from _on_workers(workers, numbered, sizes, progress, ordered)


def _on_shard(function: Callable[..., Result], store: Store, task: tuple[Any, ...]) -> Result:
    return function(store, *task)


def _in_this_process(
    function: Callable[[Task], Result],
    numbered: Iterator[tuple[int, Task]],
    sizes: Sequence[int],
    cluster: Cluster,
    progress: Progress,
) -> Generator[Result, None, int]:
    """Do tasks until the rest would repay the start of processes. Return how many are left."""
    for number, task in numbered:
        started = time.monotonic()
        result = _with_repeats(function, task)
        seconds = time.monotonic() - started
        progress.update(sizes[number])
        yield result
        left = len(sizes) - number - 1
        was_loading = number == 0 and seconds < _LOADING_SECONDS
        is_long = left > 1 and seconds * left > _WORTH_PROCESSES
        if is_long and not was_loading and cluster.cores > 1:
            return left
    return 0


def _with_repeats(function: Callable[[Task], Result], task: Task) -> Result:
    state = _Running(task)
    while True:
        try:
            return function(task)
        except files.TransientError as error:
            _raise_unless_repeatable(error, state, max_losses=1)


@contextmanager
def _started_workers(
    function: Callable[[Any], Any], cluster: Cluster, task_count: int
) -> Iterator[Workers]:
    if cluster.is_local:
        with closing(LocalWorkers(function, min(cluster.cores, task_count))) as local:
            yield local
        return
    from regionmill.pipeline.dask_workers import DaskWorkers

    with cluster.connected() as connected, closing(DaskWorkers(connected.client)) as remote:
        remote.install(function)
        yield remote


@dataclass
class _Running:
    """A task that has been submitted and has no result yet."""

    task: Any
    images_done: int = 0
    lost_workers: int = 0
    storage_faults: int = 0


def _on_workers(
    workers: Workers,
    numbered: Iterator[tuple[int, Any]],
    sizes: Sequence[int],
    progress: Progress,
    ordered: bool,
) -> Iterator[Any]:
    """Keep the workers supplied with tasks, repeat those that are lost, and yield the results."""
    running: dict[int, _Running] = {}
    held_back: dict[int, Any] = {}  # results that wait for an earlier task's
    due: deque[int] = deque()  # if `ordered`, the tasks whose results have not been yielded
    while True:
        room = max(workers.backlog() - len(running) - len(held_back), 0)
        for number, task in islice(numbered, room):
            running[number] = _Running(task)
            workers.submit(number, task)
            if ordered:
                due.append(number)
        if not running:
            return

        progress.note = "" if workers.count() else "waiting for workers"
        try:
            event = workers.events.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            progress.update(0)
            continue
        state = running.get(event.number)
        if state is None:
            continue  # a report that its task's result has overtaken
        if isinstance(event, Reported):
            progress.update(max(event.images - state.images_done, 0))
            state.images_done = max(event.images, state.images_done)
        elif isinstance(event.outcome, BaseException):
            _raise_unless_repeatable(event.outcome, state, workers.max_losses)
            workers.submit(event.number, state.task)
        else:
            progress.update(sizes[event.number] - state.images_done)
            del running[event.number]
            if ordered:
                held_back[event.number] = event.outcome
            else:
                yield event.outcome
        while due and due[0] in held_back:
            yield held_back.pop(due.popleft())


def _raise_unless_repeatable(error: BaseException, state: _Running, max_losses: int) -> None:
    """Count a task's failure, and raise if doing it again cannot help."""
    if isinstance(error, ProcessDied):
        state.lost_workers += 1
    elif isinstance(error, files.TransientError):
        state.storage_faults += 1
    else:
        raise error
    if state.lost_workers >= max_losses or state.storage_faults >= _MAX_STORAGE_FAULTS:
        raise RegionmillError(f"a shard failed again and again: {files.describe(error)}")
