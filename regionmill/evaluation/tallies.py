"""Statistics that add up: measured for each image, and summed in any order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np

from regionmill.evaluation.figures import KINDS, NOTES, Evaluation, Group, Kind, Recall
from regionmill.evaluation.precision import Matches
from regionmill.storage.truth.labels import CLEARLY_BETTER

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
        `settled` chooses between them.
    """

    sums: dict[tuple[Kind, str, str], np.ndarray] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    worst: tuple[Miss, ...] = ()
    matches: dict[Kind, Matches] = field(default_factory=dict)
    undecided: dict[str, Tally] = field(default_factory=dict)

    @classmethod
    def sum(cls, tallies: Iterable[Tally]) -> Tally:
        """The sum of many, in time that grows only with their number."""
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

    def settled(self) -> Tally:
        """With the undecided images in the frame that the other turned photos' labels have.

        If those do not tell, it is the frame that was expected, unless the labels fit the top
        proposals clearly better in the other.
        """
        if not self.undecided:
            return self
        decided = replace(self, undecided={})
        shown = [frame for frame in self.undecided if self.counts[f"drawn_{frame}"]]
        if len(shown) == 1:
            return decided + self.undecided[shown[0]]
        other, frame = sorted(
            self.undecided, key=lambda f: self.undecided[f].counts["expected_frame"]
        )
        if self.undecided[other]._fit() > CLEARLY_BETTER * self.undecided[frame]._fit():
            frame = other
        chosen = self.undecided[frame]
        return decided + chosen + counted(**{f"assumed_{frame}": chosen.counts["images"]})

    def _fit(self) -> float:
        """The ABO of the top ten proposals: more would cover anything, in either frame."""
        return self.figures(self.kinds[0], 10)["abo"] if self.kinds else 0

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind in KINDS if (kind, "all", "") in self.sums]

    def recalls(self, kind: Kind) -> np.ndarray:
        """The share of objects found, as (BUDGETS, THRESHOLDS)."""
        return self.sums[kind, "all", ""][:, :-1] / self._object_count(kind)

    def figures(self, kind: Kind, budget: int | str) -> Recall:
        """The recall of all objects, at one of `BUDGETS`."""
        return _recall(self.sums[kind, "all", ""][BUDGETS.index(budget)])

    def as_dict(self) -> Evaluation:
        """What `evaluate --json` prints."""
        if self.undecided:
            return self.settled().as_dict()
        counts = self.counts
        classes = sorted({name for _, by, name in self.sums if by == "class"})
        figures = {
            **{name: counts[name] for name in ("objects", "images", *NOTES)},
            "proposals_per_image": counts["proposals"] / max(counts["images"], 1),
            **self._group("all", ""),
            "detection": {
                kind: self.matches[kind].figures(self._object_count(kind))
                for kind in self.kinds
                if kind in self.matches
            },
            "by_size": {name: group for name in SIZES if (group := self._group("size", name))},
            "by_class": {name: self._group("class", name) for name in classes},
        }
        return cast(Evaluation, figures)

    def _object_count(self, kind: Kind) -> int:
        return int(self.sums[kind, "all", ""][0, 0])  # every object is found at IoU 0

    def _group(self, by: str, name: str) -> Group:
        group: dict[str, Any] = {}
        for kind in KINDS:  # boxes last, since every object has one
            if (sums := self.sums.get((kind, by, name))) is not None:
                rows = sums if by == "class" else sums[REPORTED_ROWS]
                group["objects"] = int(rows[0, 0])
                group[kind] = dict(zip(map(str, REPORTED), map(_recall, rows), strict=True))
        return cast(Group, group)


def counted(**counts: int) -> Tally:
    """A tally of nothing but counts."""
    return Tally(counts=Counter(counts))


def _recall(row: np.ndarray) -> Recall:
    *found, iou_sum = row.tolist()
    object_count = found[0]
    recall_at = dict(zip(THRESHOLDS.tolist(), row[:-1] / object_count, strict=True))
    return {
        "abo": iou_sum / IOU_UNIT / object_count,
        "recall50": float(recall_at[0.5]),
        "recall70": float(recall_at[0.7]),
        "ar": float(np.mean([recall for iou, recall in recall_at.items() if 0.5 <= iou < 1])),
    }
