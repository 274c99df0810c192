"""Clients of a Dask cluster: the user's own, or one that we start on a machine of many cores."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.machinery import ModuleSpec
from typing import Any

import dask
from distributed import Client, LocalCluster, Security
from distributed.comm import CommClosedError, get_address_host_port
from tornado.iostream import StreamClosedError

from regionmill.errors import RegionmillError
from regionmill.storage import files

_SCHEDULER_FILE_SECONDS = 60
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


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """Start a cluster on loopback. Other users share that, so it takes only our temporary key."""
    hide_closed_connections()
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_CONFIG))
        stack.enter_context(_safe_to_spawn())
        start = partial(
            LocalCluster,
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            preload=[__name__],  # each worker calls `dask_setup`
        )
        # In a thread, which Ctrl-C does not reach: Dask cannot close a half-started cluster.
        with ThreadPoolExecutor(1) as thread:
            cluster = thread.submit(lambda: stack.enter_context(start())).result()
        yield stack.enter_context(_closing(Client(cluster, set_as_default=False)))


def dask_setup(worker: Any) -> None:
    """In a local worker, leave Ctrl-C to the client, which closes the cluster in order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    hide_closed_connections()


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


@contextmanager
def connect(
    address: str | None,
    scheduler_file: str | None = None,
    ca_file: str | None = None,
    cert: str | None = None,
    key: str | None = None,
) -> Iterator[Client]:
    """Connect to the user's scheduler. TLS files that are not given come from Dask's config."""
    hide_closed_connections()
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
        client = Client(address, security=security, set_as_default=False)
    except (OSError, RuntimeError, ValueError) as error:
        cause = files.describe(error.__cause__ or error)
        raise RegionmillError(f"{where}: cannot use the scheduler: {cause}") from None
    with _closing(client):
        yield client


def _address_in(scheduler_file: str) -> str:
    """Read a scheduler's file, which a job script may not have waited for."""
    for _ in range(_SCHEDULER_FILE_SECONDS):
        with suppress(FileNotFoundError, KeyError, ValueError), open(scheduler_file) as file:
            return str(json.load(file)["address"])
        time.sleep(1)
    raise ValueError(f"no scheduler wrote its address there in {_SCHEDULER_FILE_SECONDS} s")


@contextmanager
def _closing(client: Client) -> Iterator[Client]:
    try:
        yield client
    finally:
        with suppress(OSError):  # the scheduler has gone first
            client.close()


def hide_closed_connections() -> None:
    """Keep Dask from logging a traceback for each connection that closes.

    That happens whenever a worker or a scheduler leaves, also in an orderly shutdown. We repair the
    loss, or report it in one line. Dask's threads may log after the client has closed, so the
    filter stays.
    """
    loaded = [name for name in list(logging.root.manager.loggerDict) if "distributed" in name]
    for name in (*loaded, "asyncio", "concurrent.futures", "tornado.application"):
        logging.getLogger(name).addFilter(_is_not_a_closed_connection)


def _is_not_a_closed_connection(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    while error is not None:
        if isinstance(error, CommClosedError | StreamClosedError):
            return False
        error = error.__cause__ or error.__context__
    return True
