"""The log that a run keeps in its store, from which `status` tells its pace."""

from __future__ import annotations

import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, Self

from regionmill.errors import RegionmillError
from regionmill.pipeline.worker import ShardResult
from regionmill.storage import files
from regionmill.storage.store.runs import LOG_SECONDS, RunLog, log_file, write_log

_RATE_LOGS = 12  # the rate is that of the last two minutes


class _Count(NamedTuple):
    time: float
    images: int


class RunLogger:
    """Inside a `with` block, writes the run's log every few seconds.

    Parameters
    ----------
    url : str
        The store.
    root : str
        Where this run finds the images.
    count_images : callable
        Returns how many images this run has tried so far.
    """

    def __init__(self, url: str, root: str, count_images: Callable[[], int]) -> None:
        self._url, self._root = url, files.without_credentials(root)
        self._count_images = count_images
        self._name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:8]}"
        self.file = log_file(url, self._name)
        self.tried = self._timed = 0
        self._started = time.time()
        self._history = deque([_Count(self._started, 0)], maxlen=_RATE_LOGS)
        self._stage_seconds: Counter[str] = Counter()
        self._versions: dict[str, list[str]] = {}
        self._lock = threading.Lock()
        self._ended = threading.Event()

    def add(self, result: ShardResult) -> None:
        """Take note of a finished shard."""
        with self._lock:
            self.tried += result.tried
            self._timed += result.timed
            self._stage_seconds.update(result.stage_seconds)
        if self.add_versions(result.versions):
            with suppress(files.TransientError):
                self._write()

    def add_versions(self, versions: Mapping[str, str]) -> bool:
        """Take note of a worker's libraries. Return whether any version is new."""
        is_new = False
        with self._lock:
            for library, version in versions.items():
                seen = self._versions.setdefault(library, [])
                if version not in seen:
                    seen.append(version)
                    is_new = True
        return is_new

    def __enter__(self) -> Self:
        self._write()
        threading.Thread(target=self._write_now_and_then, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with suppress(RegionmillError):  # a full disk must not hide why the run ended
            self._write()

    def _write_now_and_then(self) -> None:
        # Every second until the first image is done, so that `status` has a rate early.
        while not self._ended.wait(LOG_SECONDS if self._history[-1].images else 1):
            with suppress(RegionmillError):  # the shards' own writes decide when to give up
                self._write()

    def _write(self) -> None:
        with self._lock:
            now, earlier = _Count(time.time(), self._count_images()), self._history[0]
            self._history.append(now)
            log = RunLog(
                started=self._started,
                updated=now.time,
                ended=self._ended.is_set(),
                root=self._root,
                images=now.images,
                rate=(now.images - earlier.images) / max(now.time - earlier.time, 1e-3),
                timed_images=self._timed,
                stage_seconds=dict(self._stage_seconds),
                versions=self._versions,
            )
            write_log(self._url, self._name, log)
