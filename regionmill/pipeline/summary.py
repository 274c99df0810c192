"""How a run ended."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from regionmill.errors import RegionmillError
from regionmill.evaluation.table import recall_table
from regionmill.pipeline.counts import Counts
from regionmill.storage import files
from regionmill.storage.store.reader import Store


@dataclass(frozen=True)
class Summary:
    """The counts cover earlier runs' work too: the whole store, or all of one part of it."""

    store: Store
    counts: Counts
    tried: int  # images in the shards that this run did
    seconds: float
    recall: dict[str, Any] | None = field(repr=False)  # what `evaluate --json` prints
    part: tuple[int, int] = (0, 1)

    @property
    def done(self) -> int:
        """How many images have proposals."""
        return self.counts.done

    @property
    def failed(self) -> dict[str, str]:
        """The cause for each key of the store that failed."""
        return self.store.failures()

    def __str__(self) -> str:
        name = files.redact(self.store.url)
        if self.part[1] > 1:
            name += f", part {self.part[0]}/{self.part[1]}"
        lines = [f"{name}: {self.done:,} done, {self.counts.failed:,} failed"]
        if self.tried:
            rate = self.tried / self.seconds
            lines.append(f"This run: {self.tried:,} images in {self.seconds:.1f} s, {rate:.1f}/s.")
        else:
            lines.append("This run: no image was left to do.")
        if self.counts.turned:
            upright = self.store.settings["orientation"] == "upright"
            frame = "turned upright" if upright else "left as stored"
            lines.append(f"With an EXIF orientation: {self.counts.turned:,}, {frame}.")
        if self.counts.failed:
            lines.append("`regionmill status` names each failed image and its cause.")
        if self.recall is not None:
            lines += ["", recall_table(self.recall)]
        return "\n".join(lines)

    def check(self, max_failed: float | None) -> None:
        """Raise if no image succeeded, or if too many failed for the store to be relied on."""
        failed, total = self.counts.failed, self.done + self.counts.failed
        if max_failed is None:
            allowed = max(10, 0.01 * total)
        else:
            allowed = max_failed * total if isinstance(max_failed, float) else max_failed
        if failed > allowed or (failed and not self.done):
            raise TooManyFailed(self)


class TooManyFailed(RegionmillError):
    """The run ended and its store is sound, but what depends on it should not start."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        failures, done = self.summary.counts.failed, self.summary.done
        store = self.summary.store
        found = (store.shard_failures(shard).items() for shard in store.shards.marked())
        key, cause = next(chain.from_iterable(found))
        why = "more than --max-failed allows" if done else "so none has proposals"
        return (
            f"{files.redact(store.url)}: {failures:,} of {failures + done:,} images "
            f"failed, {why}; the first is {key}: {cause}"
        )
