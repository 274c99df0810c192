"""Loaded by the worker processes of our local cluster."""

import signal
from typing import Any


def dask_setup(worker: Any) -> None:
    """Leave Ctrl-C to the client, which closes the cluster in order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
