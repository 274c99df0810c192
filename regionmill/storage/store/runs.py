"""The log of the runs on a store: their pace, for `status`, and their time by stage.

It holds all that differs between two runs of one command, so the arrays are equal byte for byte.
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from regionmill.storage import files
from regionmill.storage.store.manifest import ROOT_FILE, RUNS

LOG_SECONDS = 10  # how often a live run writes its log


@dataclass(frozen=True)
class RunLog:
    started: float  # seconds since the epoch
    updated: float
    ended: bool
    root: str  # where this run found the images
    images: int = 0  # tried by this run so far
    rate: float = 0.0  # images a second, lately
    timed_images: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)  # summed over the timed images


def log_file(url: str, name: str) -> str:
    return files.join(url, RUNS, name, ROOT_FILE)


def write_log(url: str, name: str, log: RunLog) -> None:
    group = {"zarr_format": 3, "node_type": "group", "attributes": asdict(log)}
    files.write(log_file(url, name), json.dumps(group).encode())


def read_logs(url: str) -> list[RunLog]:
    """Every readable log, the latest last. A store is whole without them."""
    logs = []
    for name in files.names(files.join(url, RUNS)):
        with suppress(OSError, KeyError, TypeError, ValueError):
            logs.append(RunLog(**json.loads(files.read(log_file(url, name)))["attributes"]))
    return sorted(logs, key=lambda log: log.started)
