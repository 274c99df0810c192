"""Precision, F1 and average precision, by the rules of COCOeval with `useCats = 0`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from regionmill.evaluation.figures import Detection
from regionmill.evaluation.pairs import MIN_MATCH, Pairs
from regionmill.jit import kernel

# Made as COCOeval makes them, so that an IoU or a recall right on a step falls on the same side.
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_STEPS = np.linspace(0, 1, 101)
AP_PROPOSALS = 100  # of each image

# Bit t of `hits` and `excused` is for `IOU_THRESHOLDS[t]`.
_RANKED = np.dtype([("score", "f8"), ("image", "i4"), ("hits", "u2"), ("excused", "u2")])


@dataclass(frozen=True, eq=False)
class Matches:
    """What became of some images' proposals: each is a hit, a miss, or excused by a crowd."""

    hits: int  # of all the proposals, at IoU 0.5
    misses: int
    ranked: tuple[np.ndarray, ...]  # each image's top proposals, best first

    @classmethod
    def joined(cls, parts: Sequence[Matches]) -> Matches:
        ranked = tuple(chain.from_iterable(part.ranked for part in parts))
        return cls(sum(part.hits for part in parts), sum(part.misses for part in parts), ranked)

    def figures(self, object_count: int) -> Detection:
        """Return the figures, for images that hold this many objects."""
        ranked = np.concatenate(self.ranked)
        order = np.lexsort((ranked["image"], -ranked["score"]))
        hits, excused = ranked["hits"][order], ranked["excused"][order]
        ap_at = {}
        for step, iou in enumerate(IOU_THRESHOLDS.round(2).tolist()):
            counted = hits[(excused >> step) & 1 == 0]
            ap_at[iou] = _average_precision(np.flatnonzero((counted >> step) & 1), object_count)
        proposal_count = self.hits + self.misses
        return {
            "precision": self.hits / max(proposal_count, 1),
            "recall": self.hits / object_count,
            "f1": 2 * self.hits / (proposal_count + object_count),
            "ap": float(np.mean(list(ap_at.values()))),
            "ap50": ap_at[0.5],
            "ap75": ap_at[0.75],
        }


def match_image(
    pairs: Pairs,
    scores: np.ndarray,
    image: int,
    *,
    counted: np.ndarray,
    crowds: np.ndarray,
    precedence: np.ndarray,
) -> Matches:
    """Match one image's proposals with its targets, one to one and best score first.

    Parameters
    ----------
    pairs : Pairs
    scores : float (proposals,), falling
    image : int
        The image's place, which orders equal scores of two images.
    counted : bool (targets,)
        The objects. A proposal that matches another target is neither a hit nor a miss.
    crowds : bool (targets,)
        Those that any number of proposals may match.
    precedence : int (targets,)
        Of two targets that fit a proposal equally, the higher takes it, and then the later.
    """
    targets, proposals, ious = pairs.subset(pairs.ious >= MIN_MATCH)
    # Each proposal tries objects before other targets, and those that it fits best first.
    order = np.lexsort((-targets, -precedence[targets], -ious, ~counted[targets], proposals))
    hits, excused = _match(
        targets[order], proposals[order], ious[order], counted, crowds, IOU_THRESHOLDS, len(scores)
    )
    ranked = np.empty(min(len(scores), AP_PROPOSALS), _RANKED)
    ranked["score"], ranked["image"] = scores[:AP_PROPOSALS], image
    ranked["hits"], ranked["excused"] = hits[:AP_PROPOSALS], excused[:AP_PROPOSALS]
    hit_count = int(np.count_nonzero(hits & 1))
    miss_count = len(scores) - hit_count - int(np.count_nonzero(excused & 1))
    return Matches(hit_count, miss_count, (ranked,))


def _average_precision(hit_ranks: np.ndarray, object_count: int) -> float:
    """Average, over `RECALL_STEPS`, the best precision at that recall or a higher one."""
    found = np.arange(1, len(hit_ranks) + 1)
    precisions = np.append(found / (hit_ranks + 1), 0)  # 0 for a recall that is never reached
    best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(best_from_here[np.searchsorted(found / object_count, RECALL_STEPS)].mean())


@kernel
def _match(
    targets: np.ndarray,
    proposals: np.ndarray,
    ious: np.ndarray,
    counted: np.ndarray,
    crowds: np.ndarray,
    thresholds: np.ndarray,
    proposal_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """At each threshold, give each proposal the first of its pairs whose target is still free."""
    hits = np.zeros(proposal_count, np.uint16)
    excused = np.zeros(proposal_count, np.uint16)
    for step in range(len(thresholds)):
        taken = np.zeros(len(counted), np.bool_)
        last_matched = -1
        for pair in range(len(ious)):
            target, proposal = targets[pair], proposals[pair]
            if proposal == last_matched or taken[target] or ious[pair] < thresholds[step]:
                continue
            outcomes = hits if counted[target] else excused
            outcomes[proposal] |= 1 << step
            taken[target] = not crowds[target]
            last_matched = proposal
    return hits, excused
