"""Statistics that add up: measured for each image, and summed in any order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np

from regionmill.evaluation.figures import KINDS, NOTES, Evaluation, Group, Kind, Recall
from regionmill.evaluation.precision import Matches

BUDGETS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, "all")
REPORTED = (10, 100, 1000, "all")
REPORTED_ROWS = [BUDGETS.index(budget) for budget in REPORTED]
THRESHOLDS = np.arange(21) / 20
SIZES = {"small": 32**2, "medium": 96**2, "large": np.inf}  # COCO's: the area that each is under
WORST_KEPT = 24
IOU_UNIT = 2**32  # IoUs add as integers, so the order of a reduction cannot change its result


class Miss(NamedTuple):
    """An object with its best IoU among all proposals. Sorts worst first, then largest first."""

    iou: float
    negative_area: float
    key: str
    name: str
    number: int  # its place among its image's objects
    frame: str  # the one that its labels were taken to be in


@dataclass(frozen=True, eq=False)
class Tally:
    """The statistics of some images. `Tally()` is zero.

    Attributes
    ----------
    sums : dict
        An int64 (budgets, thresholds + 1) array for each kind and group of objects: how many were
        found at each IoU threshold, and then the sum of their best IoUs. A group is ("all", ""),
        ("size", name) or ("class", name); a class keeps the reported budgets only.
    counts : Counter
        Of images, objects and proposals, and of what `NOTES` lists.
    worst : tuple of Miss
    matches : dict
        For each kind, what precision is made from.
    undecided : dict
        Images whose labels fit both their frames, as scored for "stored" and for "upright".
        `frames.settled` chooses between them.
    """

    sums: dict[tuple[Kind, str, str], np.ndarray] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    worst: tuple[Miss, ...] = ()
    matches: dict[Kind, Matches] = field(default_factory=dict)
    undecided: dict[str, Tally] = field(default_factory=dict)

    @classmethod
    def sum(cls, tallies: Iterable[Tally]) -> Tally:
        """Add many tallies, in time that grows only with their number."""
        total = cls()
        worst: list[Miss] = []
        matches, undecided = defaultdict(list), defaultdict(list)
        for tally in tallies:
            for group, sums in tally.sums.items():
                total.sums[group] = total.sums[group] + sums if group in total.sums else sums
            total.counts.update(tally.counts)
            worst = sorted([*worst, *tally.worst])[:WORST_KEPT]
            for kind, part in tally.matches.items():
                matches[kind].append(part)
            for frame, scored in tally.undecided.items():
                undecided[frame].append(scored)
        return replace(
            total,
            worst=tuple(worst),
            matches={kind: Matches.joined(parts) for kind, parts in matches.items()},
            undecided={frame: cls.sum(parts) for frame, parts in undecided.items()},
        )

    def __add__(self, other: Tally) -> Tally:
        return Tally.sum([self, other])

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind in KINDS if (kind, "all", "") in self.sums]

    def recalls(self, kind: Kind) -> np.ndarray:
        """Return the share of objects found, as (BUDGETS, THRESHOLDS)."""
        sums = self.sums[kind, "all", ""]
        return sums[:, :-1] / _object_count(sums)

    def figures(self, kind: Kind, budget: int | str) -> Recall:
        """Return the recall of all objects, at one of `BUDGETS`."""
        return _recall(self.sums[kind, "all", ""][BUDGETS.index(budget)])

    def as_dict(self) -> Evaluation:
        """Return what `evaluate --json` prints."""
        counts = self.counts
        classes = sorted({name for _, by, name in self.sums if by == "class"})
        sizes = {name: self._group("size", name) for name in SIZES}
        figures = {
            **{name: counts[name] for name in ("objects", "images", *NOTES)},
            "proposals_per_image": counts["proposals"] / max(counts["images"], 1),
            **self._group("all", ""),
            "detection": {
                kind: self.matches[kind].figures(_object_count(self.sums[kind, "all", ""]))
                for kind in self.kinds
                if kind in self.matches
            },
            "by_size": {name: group for name, group in sizes.items() if group},
            "by_class": {name: self._group("class", name) for name in classes},
        }
        return cast(Evaluation, figures)

    def _group(self, by: str, name: str) -> Group:
        group: dict[str, Any] = {}
        for kind in KINDS:  # boxes last, since every object has one
            sums = self.sums.get((kind, by, name))
            if sums is not None:
                rows = sums if by == "class" else sums[REPORTED_ROWS]
                group["objects"] = _object_count(sums)
                group[kind] = dict(zip(map(str, REPORTED), map(_recall, rows), strict=True))
        return cast(Group, group)


def counted(**counts: int) -> Tally:
    """Return a tally of nothing but counts."""
    return Tally(counts=Counter(counts))


def _object_count(sums: np.ndarray) -> int:
    return int(sums[0, 0])  # every object is found at IoU 0


def _recall(row: np.ndarray) -> Recall:
    """Turn one budget's row of `Tally.sums` into figures."""
    *found, iou_sum = row.tolist()
    found_at = dict(zip(THRESHOLDS.tolist(), found, strict=True))
    object_count = found_at[0]
    recalls = [count / object_count for iou, count in found_at.items() if 0.5 <= iou < 1]
    return {
        "abo": iou_sum / IOU_UNIT / object_count,
        "recall50": found_at[0.5] / object_count,
        "recall70": found_at[0.7] / object_count,
        "ar": float(np.mean(recalls)),
    }
