"""Training of the network that scores candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from regionmill.regions.bits import sums
from regionmill.tasks.learned.beliefs import believe
from regionmill.tasks.learned.measurements import score_inputs
from regionmill.tasks.learned.scoring import candidates
from regionmill.tasks.learned.search import global_search, local_search
from regionmill.tasks.learned.seeds import choose_seeds
from regionmill.tasks.recipe import Model
from regionmill.training.learned.fitting import fit, masked_mean
from regionmill.training.learned.graph_nets import ScoreNet
from regionmill.training.learned.samples import Sample

BATCH, ROWS = 1024, 400


class Rows(NamedTuple):
    """Candidates as the score network sees them, with its targets and their weights."""

    measurements: np.ndarray
    states: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def candidate_rows(sample: Sample, model: Model, rng: np.random.Generator) -> Rows:
    """About ROWS of a sample's candidates: the good ones more often, and weighted to undo that."""
    scene = sample.scene
    beliefs = believe(scene, model)
    cuts = global_search(scene, beliefs, choose_seeds(scene, beliefs), model)
    bits = candidates(local_search(scene, beliefs), cuts)
    iou, merit = np.mean([_qualities(bits, overlaps) for overlaps in sample.overlaps], axis=0)
    odds = 0.08 + merit
    odds = np.minimum(odds * ROWS / odds.sum(), 1)
    kept = rng.random(len(bits)) < odds
    teaches = np.array([sample.of_objects, sample.of_objects, not sample.of_objects], np.float32)
    targets = np.column_stack([iou, merit, merit])[kept].astype(np.float32)
    weights = (teaches / odds[kept, None]).astype(np.float32)
    return Rows(*score_inputs(scene, beliefs, bits[kept]), targets, weights)


def _qualities(bits: np.ndarray, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's best IoU, and its merit: an IoU counts only if few candidates beat it."""
    totals = sums(bits, overlaps.astype(np.float64))
    shared = totals[:, 1:]
    ious = shared / (totals.sum(axis=1, keepdims=True) + overlaps[:, 1:].sum(axis=0) - shared)
    merits = ious * (ious / (ious.max(axis=0) + 1e-9)) ** 4
    return ious.max(axis=1, initial=0), merits.max(axis=1, initial=0)


def train_scores(
    network: ScoreNet, rows: Sequence[Rows], steps: int, rate: float, rng: np.random.Generator
) -> None:
    table = [torch.from_numpy(np.concatenate(column)) for column in zip(*rows, strict=True)]

    def loss() -> Tensor:
        chosen = torch.from_numpy(rng.integers(len(table[0]), size=BATCH))
        measurements, states, targets, weights = (column[chosen] for column in table)
        logits = network.logits(measurements, F.dropout(states, 0.2))
        losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return masked_mean(losses, weights)

    fit(network, loss, steps, rate, "scores")
