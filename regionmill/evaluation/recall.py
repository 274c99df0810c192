"""Recall as small statistics that add up: measured per image, summed in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from regionmill.regions.overlap import box_ious, mask_ious
from regionmill.regions.proposals import Proposals
from regionmill.storage.truth import Label, Objects

KINDS = ("mask", "box")
BUDGETS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, "all")
REPORTED = (10, 100, 1000, "all")
THRESHOLDS = np.arange(21) / 20
SIZES = {"small": 32**2, "medium": 96**2, "large": np.inf}  # COCO's: the area that each is under
WORST_KEPT = 24

_UNIT = 2**32  # IoUs add as integers, so the order of a reduction cannot change its result
_LAST = np.array([2**62 if budget == "all" else int(budget) - 1 for budget in BUDGETS])
_REPORTED_ROWS = [BUDGETS.index(budget) for budget in REPORTED]


class Miss(NamedTuple):
    """An object with its best IoU among all proposals. Sorts worst first, then largest first."""

    iou: float
    negative_area: float
    key: str
    name: str
    number: int  # its place among its image's objects


@dataclass(frozen=True, eq=False)
class Tally:
    """`Tally()` is zero.

    `sums` has an int64 (budgets, thresholds + 1) array for each kind and group of objects: how
    many were found at each IoU threshold, and then the sum of their best IoUs. A group is
    ("all", ""), ("size", name) or ("class", name); a class keeps the reported budgets only.
    """

    sums: dict[tuple[str, str, str], np.ndarray] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    worst: tuple[Miss, ...] = ()

    def __add__(self, other: Tally) -> Tally:
        sums = self.sums | other.sums
        for group in self.sums.keys() & other.sums.keys():
            sums[group] = self.sums[group] + other.sums[group]
        worst = tuple(sorted(self.worst + other.worst)[:WORST_KEPT])
        return Tally(sums, self.counts + other.counts, worst)

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in KINDS if (kind, "all", "") in self.sums]

    def recalls(self, kind: str) -> np.ndarray:
        """The share of objects found, as (BUDGETS, THRESHOLDS)."""
        return self.sums[kind, "all", ""][:, :-1] / self.counts["objects"]

    def figures(self, kind: str, budget: int | str) -> dict[str, float]:
        """`abo`, `recall50`, `recall70` and `ar` over all objects, at one of `BUDGETS`."""
        return _figures(self.sums[kind, "all", ""][BUDGETS.index(budget)])

    def as_dict(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        result: dict[str, Any] = {name: self.counts[name] for name in COUNTS}
        result["proposals_per_image"] = self.counts["proposals"] / max(self.counts["images"], 1)
        result |= self._group("all", "")
        classes = sorted({name for _, by, name in self.sums if by == "class"})
        result["by_size"] = {name: group for name in SIZES if (group := self._group("size", name))}
        result["by_class"] = {name: self._group("class", name) for name in classes}
        return result

    def _group(self, by: str, name: str) -> dict[str, Any]:
        group: dict[str, Any] = {}
        for kind in KINDS:
            if (sums := self.sums.get((kind, by, name))) is not None:
                rows = sums if by == "class" else sums[_REPORTED_ROWS]
                group["objects"] = int(rows[0, 0])
                group[kind] = dict(zip(map(str, REPORTED), map(_figures, rows), strict=True))
        return group


COUNTS = (
    "objects",
    "images",  # with truth, failed ones among them
    "failed_images",
    "images_without_results",  # in a results file
    "images_without_truth",
    "truth_without_images",
    "difficult_skipped",
)


def counted(**counts: int) -> Tally:
    """A tally of nothing but some of `COUNTS`."""
    return Tally(counts=Counter(counts))


def measure(
    key: str,
    label: Label | None,
    proposals: Proposals | None,
    *,
    exif: int = 1,
    orientation: str = "stored",
    skip_difficult: bool = False,
) -> Tally:
    """Score one image. `proposals` are in the frame `orientation`, or None if it failed."""
    if label is None:
        return counted(images_without_truth=1)
    objects = label.load()
    if proposals is None:
        none = np.zeros((len(objects), 0))
        ious = {"box": none} if objects.patches is None else {"mask": none, "box": none}
        return tally(key, objects, ious, skip_difficult) + counted(failed_images=1)
    if orientation == "upright":
        proposals = proposals.unturned(exif)
    objects, frame = objects.fitted(key, proposals.size, exif)
    if frame == "upright":
        proposals = proposals.turned(exif)
    return tally(key, objects, overlaps(proposals, objects), skip_difficult)


def score(examples: Iterable[tuple[Proposals, Objects]]) -> Tally:
    """Score proposals that are in the same frame as their objects, as in training."""
    return sum((tally("", objects, overlaps(p, objects)) for p, objects in examples), Tally())


def overlaps(proposals: Proposals, objects: Objects) -> dict[str, np.ndarray]:
    """The IoUs (objects, proposals) of each kind that the truth allows."""
    ious = {"box": box_ious(proposals.boxes, objects.boxes)}
    if objects.patches is not None:
        ious["mask"] = mask_ious(proposals, objects.patches, objects.void)
    return ious


def tally(
    key: str, objects: Objects, ious: dict[str, np.ndarray], skip_difficult: bool = False
) -> Tally:
    """Summarise one image's IoUs. Each object takes its best proposal, shared or not."""
    kept = np.flatnonzero(~(objects.difficult & skip_difficult))
    count, skipped = ious["box"].shape[1], len(objects) - len(kept)
    counts = Counter(images=1, objects=len(kept), proposals=count, difficult_skipped=skipped)
    if len(kept) == 0:
        return Tally(counts=counts)
    size_of = np.searchsorted(list(SIZES.values()), objects.areas[kept], side="right")
    groups: dict[tuple[str, str], list[int]] = {}
    for row, index in enumerate(kept):
        size, name = list(SIZES)[size_of[row]], objects.classes[index]
        for group in (("all", ""), ("size", size), ("class", name)):
            groups.setdefault(group, []).append(row)
    best = {kind: _best(matrix[kept]) for kind, matrix in ious.items()}
    sums = {}
    for kind, values in best.items():
        found = values[:, :, None] >= THRESHOLDS
        rows = np.dstack([found, np.rint(values * _UNIT).astype(np.int64)])
        for (by, name), members in groups.items():
            total = rows[members].sum(axis=0)
            sums[kind, by, name] = total[_REPORTED_ROWS] if by == "class" else total
    misses = [
        Miss(iou, -float(objects.areas[i]), key, objects.classes[i], int(i))
        for i, iou in zip(kept, best.get("mask", best["box"])[:, -1].tolist(), strict=True)
    ]
    # Two an image at most, or one crowded picture would fill the list.
    return Tally(sums, counts, tuple(sorted(misses)[:2]) if count else ())


def _best(ious: np.ndarray) -> np.ndarray:
    """Each object's best IoU at each budget."""
    if ious.shape[1] == 0:
        return np.zeros((len(ious), len(BUDGETS)))
    return np.maximum.accumulate(ious, axis=1)[:, np.minimum(_LAST, ious.shape[1] - 1)]


def _figures(row: np.ndarray) -> dict[str, float]:
    recalls = row[:-1] / row[0]
    return {
        "abo": float(row[-1] / _UNIT / row[0]),
        "recall50": float(recalls[10]),
        "recall70": float(recalls[14]),
        "ar": float(recalls[10:20].mean()),
    }
