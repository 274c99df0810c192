"""Score one image's proposals against its objects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from regionmill.evaluation.figures import Kind
from regionmill.evaluation.pairs import Pairs, Targets, proposal_pairs
from regionmill.evaluation.precision import match_image
from regionmill.evaluation.tallies import (
    BUDGETS,
    IOU_UNIT,
    REPORTED_ROWS,
    SIZES,
    THRESHOLDS,
    Miss,
    Tally,
)
from regionmill.regions.overlap import box_ious, mask_ious
from regionmill.regions.proposals import Proposals
from regionmill.storage.truth import Label, Objects

_FINITE_BUDGETS = np.array(BUDGETS[:-1])
_MISSES_AN_IMAGE = 2  # or one crowded picture would fill the list


def score(examples: Iterable[tuple[Proposals, Objects]]) -> Tally:
    """Score proposals that are in the same frame as their objects, as in training."""
    return Tally.sum(
        tally_pairs("", objects, proposal_pairs(proposals, objects), proposals.scores, image)
        for image, (proposals, objects) in enumerate(examples)
    )


def overlaps(proposals: Proposals, objects: Objects) -> dict[Kind, np.ndarray]:
    """Return the IoUs (objects, proposals) of each kind that the truth allows."""
    ious: dict[Kind, np.ndarray] = {"box": box_ious(proposals.boxes, objects.boxes)}
    if objects.patches is not None:
        ious["mask"] = mask_ious(proposals, objects.patches, objects.void)
    return ious


def tally(
    key: str, objects: Objects, ious: Mapping[Kind, np.ndarray], skip_difficult: bool = False
) -> Tally:
    """Score the recall of ranked proposals, from their IoUs (objects, proposals) of each kind."""
    pairs = {kind: Pairs.of(matrix) for kind, matrix in ious.items()}
    scores = np.zeros(ious["box"].shape[1])
    return replace(tally_pairs(key, objects, pairs, scores, 0, skip_difficult), matches={})


def all_missed(key: str, label: Label, kinds: Iterable[Kind], skip_difficult: bool) -> Tally:
    """Score an image that has no proposals, in those of `kinds` that its truth allows."""
    objects = label.load()
    allowed = [kind for kind in kinds if kind == "box" or objects.patches is not None]
    pairs = dict.fromkeys(allowed, Pairs.joined([]))
    return tally_pairs(key, objects, pairs, np.zeros(0), label.rank, skip_difficult)


def tally_pairs(
    key: str,
    objects: Objects,
    pairs: Mapping[Kind, Pairs],
    scores: np.ndarray,
    image: int,
    skip_difficult: bool = False,
) -> Tally:
    """Summarise one image. For recall, each object takes its best proposal, shared or not.

    `scores` are those of all its proposals, falling, and `image` is its label's `rank`.
    """
    targets = Targets.of(objects)
    is_counted = np.zeros(len(targets.boxes), bool)
    is_counted[: len(objects)] = ~(objects.difficult & skip_difficult)
    precedence = np.zeros(len(targets.boxes), int)
    if objects.category_ranks is not None:
        precedence[: len(objects)] = objects.category_ranks
    object_count = int(is_counted.sum())
    counts = Counter(images=1, objects=object_count, proposals=len(scores))
    counts.update(objects.skipped, difficult_skipped=len(objects) - object_count)

    sums, matches, misses = {}, {}, []
    for kind, found in pairs.items():
        crowds = targets.crowds[kind]
        of_kind = is_counted & ~crowds
        matches[kind] = match_image(
            found, scores, image, counted=of_kind, crowds=crowds, precedence=precedence
        )
        chosen = np.flatnonzero(of_kind)
        best = _best_ious(found, len(of_kind))[chosen]
        for (by, name), total in _group_sums(objects, chosen, best).items():
            sums[kind, by, name] = total
        if kind == "mask":
            counts["objects_without_masks"] = object_count - len(chosen)
        if len(scores) and (kind == "mask" or "mask" not in pairs):
            misses = _worst(key, objects, chosen, best[:, -1])
    return Tally(sums, counts, tuple(misses), matches)


def _best_ious(pairs: Pairs, target_count: int) -> np.ndarray:
    """Return each target's best IoU at each budget: (targets, BUDGETS)."""
    first_budgets = np.searchsorted(_FINITE_BUDGETS, pairs.proposals, side="right")
    best = np.zeros((target_count, len(BUDGETS)))
    np.maximum.at(best, (pairs.targets, first_budgets), pairs.ious)
    return np.maximum.accumulate(best, axis=1)


def _group_sums(
    objects: Objects, chosen: np.ndarray, best: np.ndarray
) -> dict[tuple[str, str], np.ndarray]:
    """Return `Tally.sums` of one kind, for the `chosen` objects, whose best IoUs are `best`."""
    size_names = list(SIZES)
    sizes = np.searchsorted(list(SIZES.values())[:-1], objects.areas[chosen], side="right")
    groups: dict[tuple[str, str], list[int]] = {}
    for row, (index, size) in enumerate(zip(chosen.tolist(), sizes.tolist(), strict=True)):
        for group in (("all", ""), ("size", size_names[size]), ("class", objects.classes[index])):
            groups.setdefault(group, []).append(row)
    found = best[:, :, None] >= THRESHOLDS
    rows = np.dstack([found, np.rint(best * IOU_UNIT).astype(np.int64)])
    reported = rows[:, REPORTED_ROWS]
    return {
        (by, name): (reported if by == "class" else rows).take(members, axis=0).sum(axis=0)
        for (by, name), members in groups.items()
    }


def _worst(key: str, objects: Objects, chosen: np.ndarray, ious: np.ndarray) -> list[Miss]:
    """Return the worst missed of the `chosen` objects, whose best IoUs are `ious`."""
    misses = (
        Miss(iou, -float(objects.areas[index]), key, objects.classes[index], index, "stored")
        for index, iou in zip(chosen.tolist(), ious.tolist(), strict=True)
    )
    return sorted(misses)[:_MISSES_AN_IMAGE]
