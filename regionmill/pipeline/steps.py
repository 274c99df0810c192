"""Keep a cluster busy with a bounded number of tasks, repeating those that it loses."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed

from regionmill.errors import RegionmillError
from regionmill.pipeline.isolation import ProcessDied
from regionmill.storage import files

_MOST_LOSSES = 50  # past this it is the task that kills its workers, not a pre-emption
_MOST_FAULTS = 10  # each has already been retried for a minute


@dataclass
class Step:
    """A task that is safe to repeat."""

    name: str
    submit: Callable[[], Future]
    finish: Callable[[Any], None]  # takes its result, on the client
    losses: int = 0
    faults: int = 0


class Steps:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.waiting: deque[Step] = deque()
        self.threads = 0  # of the cluster, as last seen
        self._flying: dict[Future, Step] = {}

    def __len__(self) -> int:
        return len(self.waiting) + len(self._flying)

    def run(self, tick: Callable[[], None]) -> None:
        """Do all steps, also those that others add as they finish, calling `tick` often."""
        completed = as_completed(loop=self.client.loop, with_results=True, raise_errors=False)
        counted = -float("inf")
        try:
            while self:
                if self.client.status != "running":
                    raise _lost_scheduler()
                if time.monotonic() > counted + 2:
                    self.threads, counted = self._count_threads(), time.monotonic()
                # More than can run, which also tells an adaptive cluster to grow.
                while self.waiting and len(self._flying) < 2 * self.threads + 16:
                    step = self.waiting.popleft()
                    future = step.submit()
                    self._flying[future] = step
                    completed.add(future)
                batch = completed.next_batch(block=False)
                for future, result in batch:
                    self._settle(self._flying.pop(future), future.status, result)
                tick()
                if not batch:
                    time.sleep(0.02)
        finally:
            for future in self._flying:
                future.release()

    def _count_threads(self) -> int:
        try:
            return sum(self.client.nthreads().values())
        except (AttributeError, OSError):  # a client that is reconnecting has no `scheduler`
            raise _lost_scheduler() from None

    def _settle(self, step: Step, status: str, result: Any) -> None:
        if isinstance(result, BaseException):  # cancelled, as when the connection ends
            raise _lost_scheduler()
        if status != "error":
            step.finish(result)
            return
        error = result[1]
        if isinstance(error, KilledWorker | ProcessDied):
            step.losses += 1
        elif isinstance(error, files.PassingFault):
            step.faults += 1
        elif isinstance(error, RegionmillError):
            raise RegionmillError(str(error))
        else:
            raise error.with_traceback(result[2])
        if step.losses >= _MOST_LOSSES or step.faults >= _MOST_FAULTS:
            raise RegionmillError(f"{step.name} failed again and again: {files.describe(error)}")
        self.waiting.appendleft(step)


def _lost_scheduler() -> RegionmillError:
    return RegionmillError("lost the scheduler; finished shards are kept, so repeat the command")
