"""Training of the network that scores candidates."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from regionmill.regions.bits import sums
from regionmill.tasks.learned.measurements import score_inputs
from regionmill.tasks.learned.recipe import find_candidates
from regionmill.tasks.learned.search import Candidates
from regionmill.tasks.recipe import Model
from regionmill.training.learned.examples import GraphExample
from regionmill.training.learned.fitting import Phase, fit, masked_mean
from regionmill.training.learned.graph_networks import ScoreNetwork
from regionmill.training.learned.labels import Kind
from regionmill.training.learned.views import Views

IOU, AS_OBJECT, AS_REGION, CONFIDENCE = range(4)  # the outputs of `ScoreNetwork`
ROWS = 600  # about so many of each view's candidates are kept
MEMORY = 800  # views
BATCH_VIEWS, BATCH_ROWS = 48, 64
PART_MERIT = 0.3  # against that of a whole region
NOISE = 0.2  # added to the inputs, which are of about unit size
# The image network fits its training photos better than others, so IoUs are taught a little lower.
UNSEEN_SHARE = 0.96


class Rows(NamedTuple):
    """Candidates as the score network sees them, with its (rows, 4) targets and their weights."""

    measurements: np.ndarray
    states: np.ndarray
    agreement: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def train_score_network(network: ScoreNetwork, views: Views, model: Model, phase: Phase) -> None:
    """Train in place, on the candidates of the other networks in `model`."""

    def loss(recent: Sequence[Rows], rng: np.random.Generator) -> Tensor:
        batch = []
        for view in rng.integers(len(recent), size=BATCH_VIEWS):
            chosen = rng.integers(len(recent[view].targets), size=BATCH_ROWS)
            batch.append([column[chosen] for column in recent[view]])
        measurements, states, agreement, targets, weights = (
            torch.as_tensor(np.concatenate(column), device=phase.device)
            for column in zip(*batch, strict=True)
        )
        inputs = (x + NOISE * torch.randn_like(x) for x in (measurements, states, agreement))
        logits = network.logits(*inputs)
        losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return masked_mean(losses, weights)

    fit(network.train(), partial(_draw_rows, views, model), loss, phase, MEMORY)


def _draw_rows(views: Views, model: Model, rng: np.random.Generator) -> Rows:
    """Sample a view's candidates: the good ones more often, and weighted to undo that."""
    example = GraphExample.draw(views, model, rng)
    predicted, candidates = find_candidates(example.scene, model, example.budget)
    targets, weights = _targets(example, candidates.bits)
    odds = 0.06 + np.maximum(targets[:, AS_OBJECT], 0.5 * targets[:, AS_REGION])
    odds = np.minimum(odds * ROWS / odds.sum(), 1)
    kept = rng.random(len(odds)) < odds
    sample = Candidates(candidates.bits[kept], candidates.votes[kept])
    inputs = score_inputs(example.scene, predicted, sample, example.budget)
    weights = (weights / odds[:, None])[kept]
    return Rows(
        **inputs, targets=targets[kept].astype(np.float32), weights=weights.astype(np.float32)
    )


def _targets(example: GraphExample, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what `ScoreNetwork` should say of each candidate, and how well that is known."""
    totals = sums(bits, np.column_stack([example.areas, example.overlaps]))
    areas, shared = totals[:, :1], totals[:, 1:]
    ious = shared / (areas + example.overlaps.sum(axis=0) - shared)
    # An IoU has merit only if few candidates beat it.
    merits = ious * (ious / (ious.max(axis=0) + 1e-9)) ** 4

    def best(values: np.ndarray, kind: Kind) -> np.ndarray:
        return values[:, example.kinds == kind].max(axis=1, initial=0)

    object_iou = best(ious, Kind.OBJECT)
    targets = np.empty((len(bits), 4), ious.dtype)
    targets[:, IOU] = UNSEEN_SHARE * np.maximum(object_iou, best(ious, Kind.REGION))
    targets[:, AS_OBJECT] = best(merits, Kind.OBJECT)
    targets[:, AS_REGION] = np.maximum(
        best(merits, Kind.REGION), PART_MERIT * best(merits, Kind.PART)
    )
    targets[:, CONFIDENCE] = np.clip((object_iou - 0.3) / 0.5, 0, 1)
    weights = np.ones(targets.shape)
    if not example.exhaustive:  # then next to nothing is known of what lies outside the objects
        weights[:, IOU] = np.where(shared.sum(axis=1) > 0.5 * areas[:, 0], 1, 0.02)
        weights[:, AS_REGION] = 0.02
        weights[:, [AS_OBJECT, CONFIDENCE]] = 2  # a set of objects alone misses fewer of them
    if example.pasted:  # pasted things are worth proposing, but mislead about what is an object
        weights[:, AS_OBJECT], weights[:, CONFIDENCE] = 1, 0
    return targets, weights
