"""A run's progress, counted in images: the bar, and the log that `status` reads."""

from __future__ import annotations

import sys
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.store.runs import LOG_SECONDS, RunLog, write_log

_RATE_LOGS = 12  # the rate is that of the last two minutes


class Progress:
    def __init__(self, url: str, root: str, total: int, finished: int, show: bool) -> None:
        self._started = time.time()
        self.name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        self._url, self._root = url, files.without_credentials(root)
        self._finished_before = finished
        self._images = self._timed_images = 0
        self._stage_seconds: defaultdict[str, float] = defaultdict(float)
        self._running: dict[int, int] = {}  # images so far, for each shard in flight
        self._events: deque[tuple[int, int]] = deque()
        self._history = deque([(self._started, 0)], maxlen=_RATE_LOGS)
        self._log(ended=False)
        self._bar = tqdm(
            total=total,
            initial=finished,
            unit=" images",
            smoothing=0,
            miniters=0,  # show the time passing, also while no image ends
            mininterval=0.25 if sys.stderr.isatty() else 3,  # a job's log keeps every redraw
            disable=not show,
        )

    def hear(self, event: tuple[float, Any]) -> None:
        """Take a worker's report. Dask calls this from its own thread."""
        self._events.append(event[1])

    def start_shard(self, shard: int) -> None:
        self._running.setdefault(shard, 0)

    def finish_shard(
        self, shard: int, images: int, timed: int, seconds: Mapping[str, float]
    ) -> None:
        del self._running[shard]
        self._images += images
        self._timed_images += timed
        for stage, spent in seconds.items():
            self._stage_seconds[stage] += spent

    def tick(self, tasks: int, threads: int) -> None:
        while self._events:
            shard, images = self._events.popleft()
            if shard in self._running:
                self._running[shard] = max(images, self._running[shard])
        note = "" if self._running or not tasks else f"{tasks} tasks of scoring or RLE left"
        self._bar.set_postfix_str(note if threads else "waiting for workers", refresh=False)
        self._bar.update(self._finished_before + self._tried - self._bar.n)
        if time.time() > self._history[-1][0] + (LOG_SECONDS if self._history[-1][1] else 1):
            with suppress(files.TransientError):  # the shards' own writes decide when to give up
                self._log(ended=False)
            self._history.append((time.time(), self._tried))

    def close(self) -> None:
        self._bar.close()
        with suppress(RegionmillError):  # a full disk must not hide why the run ended
            self._log(ended=True)

    @property
    def _tried(self) -> int:
        return self._images + sum(self._running.values())

    def _log(self, ended: bool) -> None:
        now, (then, before) = time.time(), self._history[0]
        rate = (self._tried - before) / max(now - then, 1e-3)
        timing = self._timed_images, dict(self._stage_seconds)
        log = RunLog(self._started, now, ended, self._root, self._tried, rate, *timing)
        write_log(self._url, self.name, log)
