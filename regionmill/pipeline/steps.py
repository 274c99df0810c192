"""Keep a cluster busy with a bounded number of tasks, repeating those that it loses."""

from __future__ import annotations

import asyncio
import queue
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from regionmill.errors import RegionmillError
from regionmill.pipeline.processes import ProcessDied
from regionmill.storage import files

_MAX_LOSSES = 50  # past this it is the task that kills its workers, not a pre-emption
_MAX_FAULTS = 10  # each has already been retried for a minute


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
        self._landed: queue.SimpleQueue[tuple[Future, Any]] = queue.SimpleQueue()

    def __len__(self) -> int:
        return len(self.waiting) + len(self._flying)

    def run(self, tick: Callable[[], None]) -> None:
        """Do all steps, also those that others add as they finish, calling `tick` often."""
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
                    self.client.loop.add_callback(self._land, future)
                with suppress(queue.Empty):
                    future, result = self._landed.get(timeout=0.25)
                    self._settle(self._flying.pop(future), result)
                tick()
        finally:
            for future in self._flying:
                future.release()

    async def _land(self, future: Future) -> None:
        """Fetch a result or error. `as_completed` hangs if a lost result fails when redone."""
        try:
            result = await self.client.gather(future, asynchronous=True)
        except (Exception, asyncio.CancelledError) as error:
            result = error
        self._landed.put((future, result))

    def _count_threads(self) -> int:
        try:
            return sum(self.client.nthreads().values())
        except (AttributeError, OSError):  # a client that is reconnecting has no `scheduler`
            raise _lost_scheduler() from None

    def _settle(self, step: Step, result: Any) -> None:
        match result:
            case KilledWorker() | ProcessDied():
                step.losses += 1
            case files.TransientError():
                step.faults += 1
            case CancelledError() | asyncio.CancelledError() | CommClosedError():
                raise _lost_scheduler()
            case BaseException():
                raise result if self.client.status == "running" else _lost_scheduler()
            case _:
                return step.finish(result)
        if step.losses >= _MAX_LOSSES or step.faults >= _MAX_FAULTS:
            raise RegionmillError(f"{step.name} failed again and again: {files.describe(result)}")
        self.waiting.appendleft(step)


def _lost_scheduler() -> RegionmillError:
    return RegionmillError("lost the scheduler; finished shards are kept, so repeat the command")
