"""A run's graph: a task for each shard, then its RLE file, then a reduction of its recall."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from distributed import Client, Future

from regionmill.evaluation.recall import Tally
from regionmill.pipeline.counts import Counts
from regionmill.pipeline.evaluate import measure_shard
from regionmill.pipeline.job import Outcome, do_shard
from regionmill.pipeline.progress import Progress
from regionmill.pipeline.rle_files import RleFiles
from regionmill.pipeline.steps import Step, Steps
from regionmill.storage.sources import Source
from regionmill.storage.store.reader import Store
from regionmill.storage.truth import Matching

# Workers add up this many shards' recall, and the client their sums. In a deeper tree, a lost
# worker would take more work with it.
_FAN_IN = 8


@dataclass
class Dispatch:
    store: Store
    source: Source
    counts: dict[int, Counts]  # of each finished shard
    rles: RleFiles | None
    matching: Matching | None
    skip_difficult: bool
    tally: Tally = field(default_factory=Tally)

    def run(
        self, client: Client, progress: Progress, todo: Sequence[int], without_rles: Sequence[int]
    ) -> None:
        """Do the shards in `todo`, and what follows from them and from those already finished."""
        self._steps, self._progress = Steps(client), progress
        self._unscored: list[int] = []
        self._left = len(todo)
        self._steps.waiting.extend(
            Step(f"shard {shard}", partial(self._propose, shard), partial(self._proposed, shard))
            for shard in todo
        )
        for shard in set(without_rles).difference(todo):
            self._queue_rles(shard)
        self._queue_scoring(sorted(self.counts.keys() - set(todo)))
        client.subscribe_topic(progress.name, progress.hear)
        try:
            self._steps.run(lambda: progress.tick(len(self._steps), self._steps.threads))
        finally:
            if client.status == "running":
                client.unsubscribe_topic(progress.name)

    def _submit(self, name: str, function: Any, *args: Any, priority: int = 1) -> Future:
        task = _Task(partial(function, *args))
        return self._steps.client.submit(task, key=f"{name}-{uuid.uuid4().hex}", priority=priority)

    def _span(self, shard: int) -> slice:
        positions = self.store.manifest.positions(shard)
        return slice(positions.start, positions.stop)

    def _propose(self, shard: int) -> Future:
        self._progress.start_shard(shard)
        seconds = max(1, self._steps.threads / 50)  # at most 50 reports a second from any cluster
        images = self.source[self._span(shard)]
        args = self._progress.name, shard, images, seconds
        return self._submit("propose", do_shard, *args, priority=-shard)

    def _proposed(self, shard: int, outcome: Outcome) -> None:
        counts, timed, seconds = outcome
        self.counts[shard] = counts
        self._progress.finish_shard(shard, counts.done + counts.failed, timed, seconds)
        self._left -= 1
        self._queue_rles(shard)
        self._queue_scoring([shard])

    def _queue_rles(self, shard: int) -> None:
        if (rles := self.rles) is None:
            return

        def submit() -> Future:
            ids = self.source.ids[self._span(shard)].tolist()
            return self._submit("rle", rles.write, self.store, shard, ids)

        self._steps.waiting.appendleft(Step(rles.url(shard), submit, lambda _: None))

    def _queue_scoring(self, shards: Sequence[int]) -> None:
        if self.matching is None:
            return
        self._unscored += shards
        while len(self._unscored) >= (_FAN_IN if self._left else 1):
            group, self._unscored = self._unscored[:_FAN_IN], self._unscored[_FAN_IN:]
            step = Step(f"scoring shard {group[0]}", partial(self._score, group), self._scored)
            self._steps.waiting.appendleft(step)

    def _score(self, shards: Sequence[int]) -> Future:
        assert self.matching is not None
        tallies = []
        for shard in shards:
            span = self._span(shard)
            args = self.store, shard, self.matching.labels(span.start, span.stop)
            tallies.append(self._submit("recall", measure_shard, *args, self.skip_difficult))
        key = f"sum-{uuid.uuid4().hex}"
        return self._steps.client.submit(reduce, operator.add, tallies, key=key, priority=1)

    def _scored(self, tally: Tally) -> None:
        self.tally += tally


@dataclass(frozen=True, repr=False)
class _Task:
    """Hides a task's arguments from Dask, which would search them and, on an error, log them.

    They may hold a URL with credentials.
    """

    call: partial[Any]

    def __call__(self) -> Any:
        return self.call()
