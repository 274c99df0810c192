"""Where a run's tasks go: a local cluster of our own, or the user's."""

from __future__ import annotations

import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.metadata import version

import dask
from distributed import Client, LocalCluster, Security
from distributed.comm import get_address_host_port

from regionmill.errors import RegionmillError
from regionmill.pipeline.job import Job, check_worker
from regionmill.pipeline.shards import usable_cores
from regionmill.storage import files

_SCHEDULER_FILE_SECONDS = 60
_SMALL_RUN = 256  # images; too few to repay the start of Dask's own worker processes
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],  # HTTP has no authentication, so it serves nothing
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-saturation": 1.0,  # no shard waits behind a busy worker
    # Dask's watch over itself would take a few percent of each core.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
}


@dataclass(frozen=True)
class Cluster:
    """The size of a local cluster (by default, every usable core), or a scheduler, or a client."""

    workers: int | None = None
    scheduler: str | None = None
    client: Client | None = None

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.workers, self.scheduler, self.client)) > 1:
            raise RegionmillError("give only one of workers, scheduler and client")
        if self.workers is not None and self.workers < 1:
            raise RegionmillError(f"workers must be at least 1, not {self.workers}")

    def connected(self, shards: int, images: int) -> AbstractContextManager[Client]:
        """A client for this much work. Leaving it closes only what it started."""
        if self.client is not None:
            return nullcontext(self.client)
        if self.scheduler is not None:
            return connect(self.scheduler)
        processes = self.workers is not None or images > _SMALL_RUN
        return local_client(min(self.workers or usable_cores(), shards), processes)


@contextmanager
def local_client(workers: int, processes: bool = True) -> Iterator[Client]:
    """A cluster on loopback. Other users share that, so it takes only our temporary TLS key.

    Without `processes` the Dask workers are threads of this process, which start in no time. The
    images are done in isolated processes either way.
    """
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_CONFIG))
        stack.enter_context(_safe_to_spawn())
        start = partial(
            LocalCluster,
            n_workers=workers,
            threads_per_worker=1,
            processes=processes,
            host="127.0.0.1",
            security=True,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            preload=["regionmill.pipeline.preload"] if processes else [],
        )
        # In a thread, which Ctrl-C does not reach: Dask cannot close a half-started cluster.
        with ThreadPoolExecutor(1) as thread:
            cluster = thread.submit(lambda: stack.enter_context(start())).result()
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _safe_to_spawn() -> Iterator[None]:
    """Keep workers from rerunning the user's script, and Dask's variables out of its process."""
    main, environment = sys.modules["__main__"], dict(os.environ)
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def connect(
    address: str | None,
    scheduler_file: str | None = None,
    ca_file: str | None = None,
    cert: str | None = None,
    key: str | None = None,
) -> Client:
    """A client of the user's scheduler. TLS files that are not given come from Dask's config."""
    where = files.redact(address or scheduler_file)
    given = {"tls_ca_file": ca_file, "tls_client_cert": cert, "tls_client_key": key}
    tls = {name: path for name, path in given.items() if path is not None}
    for path in tls.values():
        if not os.path.isfile(path):
            raise RegionmillError(f"{path}: no such file")
    try:
        address = address or _address_in(str(scheduler_file))
        security = Security(require_encryption=True, **tls) if tls else Security()
        # Dask finds these two faults too, but then takes a minute to close its client.
        get_address_host_port(address)
        if address.startswith("tls:") and not security.get_connection_args("client")["ssl_context"]:
            raise ValueError("it needs --tls-ca-file, --tls-cert and --tls-key")
        return Client(address, security=security, set_as_default=False)
    except (OSError, RuntimeError, ValueError) as error:
        cause = files.describe(error.__cause__ or error)
        raise RegionmillError(f"{where}: cannot use the scheduler: {cause}") from None


def _address_in(scheduler_file: str) -> str:
    """Read a scheduler's file, which a job script may not have waited for."""
    for _ in range(_SCHEDULER_FILE_SECONDS):
        with suppress(FileNotFoundError, KeyError, ValueError), open(scheduler_file) as file:
            return str(json.load(file)["address"])
        time.sleep(1)
    raise ValueError(f"no scheduler wrote its address there in {_SCHEDULER_FILE_SECONDS} s")


@contextmanager
def installed(client: Client, job: Job) -> Iterator[None]:
    """Have `job` on every worker, present or future, after checking those that are present."""
    _check_versions(client, job.version)
    try:
        with suppress(OSError):  # a worker left meanwhile; the others have it
            client.register_plugin(job, name=job.name)
        for answer in client.run(check_worker, job.name, on_error="return").values():
            if isinstance(answer, RegionmillError):
                raise RegionmillError(str(answer))
        yield
    finally:
        if client.status == "running":
            with suppress(OSError, ValueError):
                client.unregister_worker_plugin(job.name)


def _check_versions(client: Client, wanted: str) -> None:
    """Ask with the standard library alone, since nothing of ours may be there."""
    if isinstance(client.cluster, LocalCluster):
        return
    answers = client.run(version, "regionmill", on_error="return")
    found = {f"worker {address}": answer for address, answer in answers.items()}
    try:
        found["the scheduler"] = client.run_on_scheduler(version, "regionmill")
    except ImportError as error:
        found["the scheduler"] = error
    for who, answer in found.items():
        if answer != wanted and not isinstance(answer, OSError):  # an OSError: it has just left
            has = f"regionmill {answer}" if isinstance(answer, str) else "no regionmill"
            raise RegionmillError(f"{who} has {has}; install regionmill {wanted} there")
