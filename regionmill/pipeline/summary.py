"""The last step of a run: how it ended."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.evaluation.figures import Evaluation
from regionmill.evaluation.table import recall_table
from regionmill.methods import METHODS
from regionmill.pipeline.plan import Plan
from regionmill.pipeline.status import describe_settings
from regionmill.storage import files
from regionmill.storage.store.changes import Changes
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status
from regionmill.storage.store.writer import WantedIds
from regionmill.tasks.recipe import working_size

_MUCH_SHRUNK = 3  # times, on each side
_LEAST_WIDTH = 15  # pixels at the searched size, for a thing to be found
_SAMPLED_SIZES = 1001


@dataclass(frozen=True)
class Summary:
    """What `regionmill.run` returns. Printing it gives the command's report.

    The counts cover earlier runs' work too: the whole store, or all of one part of it.

    Attributes
    ----------
    store : Store
        The store, open for reading.
    done : int
        How many images have proposals.
    failed_count : int
        How many failed. `failed` gives their causes.
    tried : int
        How many this run searched, or tried to.
    seconds : float
        How long it took, the listing aside.
    recall : dict or None
        What `regionmill.evaluate` returns, if the run had `truth`.
    changes : Changes
        The keys that this run's update `added`, `changed` and `removed`.
    part : (int, int)
        As given to `run`.
    notes : tuple of str
        What else the user should know, a sentence each.

    Examples
    --------
    >>> summary = regionmill.run("photos", "photos.zarr")
    >>> for key, cause in summary.failed.items():
    ...     print(key, cause)
    """

    store: Store
    done: int
    failed_count: int
    tried: int
    seconds: float
    recall: Evaluation | None = field(default=None, repr=False)
    changes: Changes = field(default_factory=Changes, repr=False)
    part: tuple[int, int] = (0, 1)
    notes: tuple[str, ...] = ()

    @property
    def failed(self) -> dict[str, str]:
        """The cause for each key of the store that failed."""
        return self.store.failures()

    def __str__(self) -> str:
        name = files.redact(self.store.url)
        if self.part[1] > 1:
            name += f", part {self.part[0]}/{self.part[1]}"
        settings = describe_settings(self.store.settings, self.store.manifest.weights.get("model"))
        lines = [
            f"{name}: {self.done:,} done, {self.failed_count:,} failed",
            f"Made with {settings}.",
        ]
        if self.changes:
            lines.append(f"Updated: {self.changes}.")
        if self.tried:
            rate = self.tried / self.seconds
            lines.append(f"This run: {self.tried:,} images in {self.seconds:.1f} s, {rate:.1f}/s.")
        else:
            lines.append("This run: no image was left to do.")
        lines += self.notes
        if self.failed_count:
            lines.append("`regionmill status` names each failed image and its cause.")
        if self.recall is not None:
            lines += ["", recall_table(self.recall)]
        return "\n".join(lines)

    def check(self, max_failed: float | None) -> None:
        """Raise `TooManyFailed` if no image succeeded, or more than `max_failed` failed."""
        failed, total = self.failed_count, self.done + self.failed_count
        if max_failed is None:
            allowed = max(10, 0.01 * total)
        elif isinstance(max_failed, float):
            allowed = max_failed * total
        else:
            allowed = max_failed
        if failed > allowed or (failed and not self.done):
            raise TooManyFailed(self)


class TooManyFailed(RegionmillError):
    """The run ended and its store is sound, but too many images failed to rely on it.

    Attributes
    ----------
    summary : Summary
        What the run would have returned.

    Examples
    --------
    >>> try:
    ...     regionmill.run("photos", "photos.zarr", max_failed=0)
    ... except regionmill.TooManyFailed as error:
    ...     print(error.summary.failed)
    """

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        failures, done, store = self.summary.failed_count, self.summary.done, self.summary.store
        by_shard = map(store.shard_failures, store.shards.marked())
        first_with_failures = next(filter(None, by_shard))
        key, cause = next(iter(first_with_failures.items()))
        why = "more than --max-failed allows" if done else "so none has proposals"
        return (
            f"{files.redact(store.url)}: {failures:,} of {failures + done:,} images "
            f"failed, {why}; the first is {key}: {cause}"
        )


def sum_up(
    plan: Plan,
    wanted: WantedIds,
    tried: int,
    seconds: float,
    recall: Evaluation | None,
    part: tuple[int, int],
) -> Summary:
    """Count what the store now holds in the run's part."""
    store = plan.store
    outcomes = store.shards.outcomes(damaged={})[store.live_rows()[plan.in_part]]
    done = outcomes[outcomes["status"] == Status.OK]
    notes: list[str | None] = [f"The listing {line}." for line in plan.source.passed_over]
    notes += _orientation_note(store, done), _shrinking_note(store, done), _ids_note(plan, wanted)
    return Summary(
        store=store,
        done=len(done),
        failed_count=int(np.count_nonzero(outcomes["status"] > Status.OK)),
        tried=tried,
        seconds=seconds,
        recall=recall,
        changes=plan.changes,
        part=part,
        notes=tuple(filter(None, notes)),
    )


def _orientation_note(store: Store, done: np.ndarray) -> str | None:
    turned = np.count_nonzero(done["exif"] > 1)
    frame = "turned upright" if store.settings["orientation"] == "upright" else "left as stored"
    return f"With an EXIF orientation: {turned:,}, {frame}." if turned else None


def _shrinking_note(store: Store, done: np.ndarray) -> str | None:
    """Say so if most images were searched at less than a third of their size."""
    if not len(done):
        return None
    method, resolution = store.settings["method"], store.settings["resolution"]
    sample = done[:: math.ceil(len(done) / _SAMPLED_SIZES)]
    sizes = sample[["height", "width"]].tolist()
    factors = np.array([max(size) / max(working_size(size, resolution)) for size in sizes])
    if np.mean(factors > _MUCH_SHRUNK) <= 0.5:
        return None
    limit = METHODS[method].max_resolution
    advice = f"a new store with a higher --resolution (up to {limit:,}) finds smaller ones"
    typical = np.median(factors)
    note = (
        f"Most images were shrunk more than threefold (typically {typical:.1f} times) to fit "
        f"resolution {resolution:,}, so things under about {typical * _LEAST_WIDTH:.0f} pixels "
        "wide are missed"
    )
    return f"{note}; {advice}." if resolution < limit else f"{note}."


def _ids_note(plan: Plan, wanted: WantedIds) -> str | None:
    if wanted.ids is None:
        return None
    pairs = zip(plan.store.ids, (wanted.ids[index] for index in plan.indices), strict=True)
    others = sum(coco_id is not None and coco_id != own for own, coco_id in pairs)
    if not others:
        return None
    return (
        f"With other ids than the COCO file's: {others:,}, since a store never changes or reuses "
        "an id. `regionmill export --truth` writes results under the file's ids."
    )
