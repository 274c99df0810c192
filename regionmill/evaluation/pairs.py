"""The overlaps that can change a figure, which are few even where objects are thousands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from regionmill.evaluation.figures import Kind
from regionmill.regions.overlap import Patch, box_ious, mask_ious
from regionmill.regions.proposals import Proposals
from regionmill.storage.truth import Objects

MIN_MATCH = 0.5  # the least IoU at which a proposal is ever matched with an object
_BLOCK_CELLS = 2**21  # of an IoU matrix that is held at once


class Targets(NamedTuple):
    """What an image's proposals are compared with: its objects, and then its crowds."""

    boxes: np.ndarray  # (targets, 4)
    patches: tuple[Patch, ...]
    crowds: dict[Kind, np.ndarray]  # bool (targets,): those that excuse any proposal inside them

    @classmethod
    def of(cls, objects: Objects) -> Targets:
        boxes, patches, has_mask = objects.boxes, objects.patches or (), objects.has_mask
        if objects.crowds is not None:
            boxes = np.concatenate([boxes, objects.crowds.boxes])
            patches += objects.crowds.patches or ()
            has_mask = np.concatenate([has_mask, objects.crowds.has_mask])
        is_crowd = np.arange(len(boxes)) >= len(objects)
        # An object without a mask is somewhere in its box, so no mask there can be called wrong.
        return cls(boxes, patches, {"box": is_crowd, "mask": is_crowd | ~has_mask})


class Pairs(NamedTuple):
    """The pairs that may match, or whose proposal fits its target better than any before it."""

    targets: np.ndarray
    proposals: np.ndarray  # by rank
    ious: np.ndarray

    @classmethod
    def of(cls, ious: np.ndarray, first_target: int = 0, first_proposal: int = 0) -> Pairs:
        """Pick them from a block (targets, proposals) of an image's IoUs."""
        best_before = np.zeros_like(ious)
        np.maximum.accumulate(ious[:, :-1], axis=1, out=best_before[:, 1:])
        matters = (ious > best_before) | (ious >= MIN_MATCH)
        rows, columns = np.divmod(np.flatnonzero(matters), max(ious.shape[1], 1))
        return cls(rows + first_target, columns + first_proposal, ious[rows, columns])

    @classmethod
    def joined(cls, parts: Sequence[Pairs]) -> Pairs:
        if len(parts) == 1:
            return parts[0]
        none = cls(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
        return cls(*(np.concatenate(column) for column in zip(none, *parts, strict=True)))

    def subset(self, chosen: np.ndarray) -> Pairs:
        return Pairs(self.targets[chosen], self.proposals[chosen], self.ious[chosen])


def blocks(count: int, cells_each: int) -> Iterator[slice]:
    """Cut `count` rows or columns of a matrix into blocks that take little memory."""
    step = max(_BLOCK_CELLS // max(cells_each, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def box_pairs(boxes: np.ndarray, targets: Targets) -> Pairs:
    """Pair ranked boxes (n, 4) with an image's targets."""
    parts = []
    for rows in blocks(len(targets.boxes), len(boxes)):
        ious = box_ious(boxes, targets.boxes[rows], targets.crowds["box"][rows])
        parts.append(Pairs.of(ious, first_target=rows.start))
    return Pairs.joined(parts)


def proposal_pairs(proposals: Proposals, objects: Objects) -> dict[Kind, Pairs]:
    """Pair proposals with objects in the same frame, by each kind that the truth allows."""
    targets = Targets.of(objects)
    pairs: dict[Kind, Pairs] = {"box": box_pairs(proposals.boxes, targets)}
    if objects.patches is not None:
        parts = []
        for rows in blocks(len(targets.boxes), len(proposals)):
            crowds = targets.crowds["mask"][rows]
            ious = mask_ious(proposals, targets.patches[rows], objects.void, crowds)
            parts.append(Pairs.of(ious, first_target=rows.start))
        pairs["mask"] = Pairs.joined(parts)
    return pairs
