"""What the scheduler needs of a set of workers, and the workers of this machine."""

from __future__ import annotations

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import cloudpickle

from regionmill.pipeline.processes import Pool

_STOP_SECONDS = 3  # to wait for a thread that is in the middle of a read or a write

reporter: ContextVar[Callable[[int], None]] = ContextVar("reporter")


def report_progress(images: int) -> None:
    """From inside a long task, tell the client how many of the task's images are done."""
    report = reporter.get(None)
    if report is not None:
        report(images)


class Reported(NamedTuple):
    """A task is under way, and has done so many images."""

    number: int
    images: int


class Ended(NamedTuple):
    """A task has ended."""

    number: int
    outcome: Any  # its result, or its exception


class DrivesProcesses(ABC):
    """A function that starts child processes for its heavy work, and so needs only a thread."""

    @abstractmethod
    def open(self, cores: int) -> None:
        """Prepare to use so many cores, once on each machine or Dask worker."""

    @abstractmethod
    def check(self, worker: str) -> None:
        """Raise `RegionmillError` if this Dask worker cannot reach what the function uses."""

    @abstractmethod
    def close(self) -> None:
        """End the child processes."""

    @abstractmethod
    def __call__(self, task: Any) -> Any:
        """Do one task."""


class Workers(ABC):
    """Somewhere to run tasks. What becomes of each one arrives in `events`."""

    max_losses: int  # how often a task may lose its worker before it counts as the cause

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[Reported | Ended] = queue.SimpleQueue()

    @abstractmethod
    def count(self) -> int:
        """Return how many tasks can run at once, at present."""

    @abstractmethod
    def backlog(self) -> int:
        """Return how many tasks to keep submitted."""

    @abstractmethod
    def submit(self, number: int, task: Any) -> None:
        """Have the function called on a task. Lower numbers go first."""

    @abstractmethod
    def close(self) -> None:
        """Give up the tasks that have not ended."""


class LocalWorkers(Workers):
    """Threads of this process, each of which keeps one child process busy."""

    max_losses = 10

    def __init__(self, function: Callable[[Any], Any], count: int) -> None:
        super().__init__()
        self._function = function if isinstance(function, DrivesProcesses) else _InChild(function)
        self._function.open(count)
        self._tasks: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self._closed = False
        # Daemons, so that Ctrl-C never waits for storage that does not answer.
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def count(self) -> int:
        return len(self._threads)

    def backlog(self) -> int:
        return 2 * self.count()

    def submit(self, number: int, task: Any) -> None:
        self._tasks.put((number, task))

    def close(self) -> None:
        self._closed = True
        self._function.close()
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        for number, task in iter(self._tasks.get, None):
            if self._closed:
                return
            reporter.set(partial(self._report, number))
            try:
                outcome = self._function(task)
            except BaseException as error:
                outcome = error
            self.events.put(Ended(number, outcome))

    def _report(self, number: int, images: int) -> None:
        self.events.put(Reported(number, images))


class _InChild(DrivesProcesses):
    """Any other function, called in a child process, since it may hold the GIL."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._pickled = cloudpickle.dumps(function)

    def open(self, cores: int) -> None:
        self._pool = Pool(self._pickled, cores)

    def check(self, worker: str) -> None:
        """A child process reaches whatever its parent does."""

    def close(self) -> None:
        self._pool.close()

    def __call__(self, task: Any) -> Any:
        with self._pool.borrow() as process:
            [result] = process.map([task])
        return result
