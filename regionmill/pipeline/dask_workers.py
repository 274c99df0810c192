"""The workers of a Dask cluster, which may join and leave at any time."""

from __future__ import annotations

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker, LocalCluster, WorkerPlugin, get_worker
from distributed.comm import CommClosedError

import regionmill
from regionmill.errors import RegionmillError
from regionmill.pipeline.dask_clients import hide_closed_connections
from regionmill.pipeline.processes import ProcessDied
from regionmill.pipeline.workers import DrivesProcesses, Ended, Reported, Workers, reporter

_CHECK_SECONDS = 45
_COUNT_SECONDS = 2  # between two counts of the workers
_REPORTS_A_SECOND = 50  # from a cluster of any size
_LOST_SCHEDULER = "lost the scheduler; finished work is kept, so repeat the command"


class DaskWorkers(Workers):
    """Submits tasks through a client, which it leaves open."""

    max_losses = 50  # workers may be pre-empted

    def __init__(self, client: Client) -> None:
        super().__init__()
        hide_closed_connections()
        self._client = client
        self._name = f"regionmill-{uuid.uuid4().hex}"  # of the plugin, and of the reports' topic
        self._futures: dict[int, Future] = {}
        self._threads, self._counted = 0, -float("inf")

    def install(self, function: Callable[[Any], Any]) -> None:
        """Put the function on every worker, present or future, and check those that are present."""
        plugin = _Installed(cloudpickle.dumps(function), regionmill.__version__)
        with self._reaching_scheduler():
            _check_versions(self._client, plugin.version)
            self._client.subscribe_topic(self._name, self._hear)
            with suppress(OSError):  # a worker left meanwhile; the others have it
                self._client.register_plugin(plugin, name=self._name)
            answers = self._client.run(_check_worker, self._name, on_error="return")
        for answer in answers.values():
            if isinstance(answer, RegionmillError):
                raise RegionmillError(str(answer))

    def count(self) -> int:
        with self._reaching_scheduler():
            if time.monotonic() > self._counted + _COUNT_SECONDS:
                self._threads = sum(self._client.nthreads().values())
                self._counted = time.monotonic()
        return self._threads

    def backlog(self) -> int:
        return 2 * self.count() + 16  # more than can run, which tells an adaptive cluster to grow

    def submit(self, number: int, task: Any) -> None:
        report_seconds = max(1, self._threads / _REPORTS_A_SECOND)
        call = _Call(self._name, number, task, report_seconds)
        with self._reaching_scheduler():
            future = self._client.submit(call, key=f"shard-{uuid.uuid4().hex}", priority=-number)
            self._futures[number] = future
            self._client.loop.add_callback(self._fetch, number, future)

    def close(self) -> None:
        for future in list(self._futures.values()):
            future.release()
        with suppress(RegionmillError, ValueError), self._reaching_scheduler():
            self._client.unsubscribe_topic(self._name)
            self._client.unregister_worker_plugin(self._name)

    async def _fetch(self, number: int, future: Future) -> None:
        """Await a result or an error. `as_completed` hangs if a lost result fails when redone."""
        try:
            outcome = await self._client.gather(future, asynchronous=True)
        except KilledWorker:
            outcome = ProcessDied("its workers were lost")
        except (CancelledError, asyncio.CancelledError, CommClosedError):
            outcome = RegionmillError(_LOST_SCHEDULER)
        except Exception as error:
            running = self._client.status == "running"
            outcome = error if running else RegionmillError(_LOST_SCHEDULER)
        self._futures.pop(number, None)
        self.events.put(Ended(number, outcome))

    def _hear(self, event: tuple[float, tuple[int, int]]) -> None:
        _time, (number, images) = event
        self.events.put(Reported(number, images))

    @contextmanager
    def _reaching_scheduler(self) -> Iterator[None]:
        """Turn the many ways in which Dask tells of a lost scheduler into one line."""
        if self._client.status != "running":
            raise RegionmillError(_LOST_SCHEDULER)
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise RegionmillError(_LOST_SCHEDULER) from None
            raise


class _Installed(WorkerPlugin):
    """Carries the function. The scheduler sends it once to each worker, late joiners too."""

    idempotent = True

    def __init__(self, function: bytes, version: str) -> None:
        self.pickled, self.version = function, version

    def setup(self, worker: Any) -> None:
        self.function, self.checked = None, False
        if regionmill.__version__ == self.version:
            self.function = pickle.loads(self.pickled)
        if isinstance(self.function, DrivesProcesses):
            self.function.open(worker.state.nthreads)

    def teardown(self, worker: Any) -> None:
        if isinstance(self.function, DrivesProcesses):
            self.function.close()

    def check(self, address: str) -> None:
        """Refuse a worker that has another version, or cannot reach what the function uses."""
        if self.function is None:
            raise _wrong_version(f"worker {address}", regionmill.__version__, self.version)
        if not self.checked and isinstance(self.function, DrivesProcesses):
            self.function.check(address)
        self.checked = True


@dataclass(frozen=True, repr=False)
class _Call:
    """One task, wrapped so that Dask neither searches nor logs it: a URL may hold secrets."""

    plugin: str
    number: int
    task: Any
    report_seconds: float

    def __call__(self) -> Any:
        worker = get_worker()
        installed = worker.plugins.get(self.plugin)
        if installed is None:
            raise ProcessDied(f"worker {worker.address} is joining or leaving")
        installed.check(worker.address)
        last_report = time.monotonic()

        def report(images: int) -> None:
            nonlocal last_report
            if time.monotonic() > last_report + self.report_seconds:
                worker.log_event(self.plugin, (self.number, images))
                last_report = time.monotonic()

        reporter.set(report)
        return installed.function(self.task)


async def _check_worker(plugin: str, dask_worker: Any) -> None:
    """Check a worker for `Client.run`, off its event loop."""
    installed = dask_worker.plugins.get(plugin)
    if installed is None:
        return  # it is joining now, and its first task checks it
    try:
        checking = asyncio.to_thread(installed.check, dask_worker.address)
        await asyncio.wait_for(checking, _CHECK_SECONDS)
    except TimeoutError:
        message = f"gets no answer from the source or the store in {_CHECK_SECONDS} s"
        raise RegionmillError(f"worker {dask_worker.address} {message}") from None


def _check_versions(client: Client, wanted: str) -> None:
    """Refuse a cluster with another regionmill. It may have none, so send it no code of ours."""
    if isinstance(client.cluster, LocalCluster):
        return
    answers = client.run(resolve_name, "regionmill:__version__", on_error="return")
    found = {f"worker {address}": answer for address, answer in answers.items()}
    try:
        found["the scheduler"] = client.run_on_scheduler(resolve_name, "regionmill:__version__")
    except ImportError as error:
        found["the scheduler"] = error
    for who, answer in found.items():
        if answer != wanted and not isinstance(answer, OSError):  # an OSError: it has just left
            raise _wrong_version(who, answer if isinstance(answer, str) else None, wanted)


def _wrong_version(who: str, version: str | None, wanted: str) -> RegionmillError:
    has = "no regionmill" if version is None else f"regionmill {version}"
    return RegionmillError(f"{who} has {has}; install regionmill {wanted} there")
