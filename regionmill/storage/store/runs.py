"""What a store notes about the runs on it: their logs, and the file times that they saw.

The group `runs` holds all that differs between two runs of one command, so the arrays are equal
byte for byte. A store is whole without it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.sources import FileStats
from regionmill.storage.store import arrays
from regionmill.storage.store.manifest import ROOT_FILE, RUNS, group_metadata

LOG_SECONDS = 10  # how often a live run writes its log

_STATS_FILE = "file-stats"


@dataclass(frozen=True)
class RunLog:
    """What one run has done so far. `status` tells the pace from it."""

    started: float  # seconds since the epoch
    updated: float
    ended: bool
    root: str  # where this run found the images
    images: int = 0  # tried by this run so far
    rate: float = 0.0  # images a second, lately
    timed_images: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)  # summed over the timed images
    versions: dict[str, list[str]] = field(default_factory=dict)  # of the workers' libraries


def log_file(url: str, name: str) -> str:
    return files.join(url, RUNS, name, ROOT_FILE)


def write_log(url: str, name: str, log: RunLog) -> None:
    files.write(log_file(url, name), group_metadata(asdict(log)))


def named_logs(url: str) -> Iterator[tuple[str, RunLog]]:
    """Yield every readable log with its name, which starts with its time: the latest first."""
    names = []
    with suppress(OSError):
        names = files.names(files.join(url, RUNS)) if files.can_list(url) else []
    for name in reversed(names):
        if name not in (ROOT_FILE, _STATS_FILE):
            with suppress(OSError, KeyError, TypeError, ValueError):
                yield name, RunLog(**json.loads(files.read(log_file(url, name)))["attributes"])


def read_logs(url: str) -> list[RunLog]:
    """Return every readable log, the latest last."""
    return sorted((log for _, log in named_logs(url)), key=lambda log: log.started)


def read_stats(url: str, rows: int) -> FileStats:
    """Return, by row, the size and version at which each file was last found to be unchanged.

    They only spare a rerun the reading of files, so those that are lost count as unknown.
    """
    stats = FileStats(np.full(rows, FileStats.UNKNOWN, np.int64), np.zeros(rows, np.int64))
    with suppress(OSError, arrays.Corrupt):
        chunk = files.read(files.join(url, RUNS, _STATS_FILE))
        sizes, versions = arrays.decompress(chunk, "<i8").reshape(2, -1)[:, :rows]
        stats.sizes[: len(sizes)], stats.versions[: len(versions)] = sizes, versions
    return stats


def write_stats(url: str, stats: FileStats) -> None:
    """Save what `read_stats` returns, unless the store is read-only."""
    with suppress(RegionmillError):
        table = np.stack([stats.sizes, stats.versions]).astype("<i8", copy=False)
        files.write(files.join(url, RUNS, _STATS_FILE), arrays.compress(table))
