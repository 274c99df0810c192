"""Fit the energy's weights, and make training rows for the cues' calibrations and the scorer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regionmill.regions.bits import sums
from regionmill.tasks.multicue.candidates import Candidates, candidates
from regionmill.tasks.multicue.cues import SHARPNESS, Cues, calibrate
from regionmill.tasks.multicue.energy import (
    EDGE_TERMS,
    TERMS,
    pairwise_terms,
    parametric_cuts,
    unary_terms,
)
from regionmill.tasks.multicue.layer import superpixels
from regionmill.tasks.multicue.recipe import measure
from regionmill.tasks.multicue.scorer import pick, region_features
from regionmill.tasks.multicue.seeds import colour_seeds
from regionmill.tasks.recipe import Model, directly
from regionmill.training.multicue.detectors import Rows
from regionmill.training.multicue.svm import Problem, fit_weights
from regionmill.training.multicue.views import View, object_shares

SVM_C = 1000.0
EDGE_FACTORS = (1, 2, 4, 8, 16)
MIN_EDGE_SHARE = 0.1  # under a seed, should colour alone separate the training objects
PICKS = 100  # of each image, on which the predicted IoU is calibrated


@dataclass(frozen=True)
class Observed:
    """A view's cues and colour seeds, and its `View.pixel_counts`."""

    cues: Cues
    seeds: np.ndarray
    pixel_counts: np.ndarray

    @classmethod
    def of(cls, view: View, model: Model) -> "Observed":
        layer = superpixels(view.image)
        cues = calibrate(measure(layer, model, directly), model)
        return cls(cues, colour_seeds(layer), view.pixel_counts(layer.labels))

    def recalibrated(self, model: Model, sharpness: float = SHARPNESS) -> "Observed":
        return replace(self, cues=calibrate(self.cues.measured, model, sharpness))

    def pool(self, model: Model, seeded: bool) -> Candidates:
        lambdas = parametric_cuts(self.cues, self.seeds if seeded else None, model)
        return candidates(self.cues, lambdas)

    def ious(self, bits: np.ndarray) -> np.ndarray:
        """Return (regions, objects), without the void pixels."""
        shared = sums(bits, self.pixel_counts)
        unions = shared.sum(axis=1, keepdims=True) + self.pixel_counts.sum(axis=0) - shared
        return (shared / np.maximum(unions, 1))[:, 1:]

    def best_seed(self) -> np.ndarray:
        """Return the colour seed that correlates best with the objects, or zeros if none does."""
        areas = self.cues.areas
        seeds = np.vstack([np.zeros(len(areas)), self.seeds])
        centred = seeds - (seeds @ areas)[:, None]
        agreement = centred @ (object_shares(self.pixel_counts) * areas)
        return seeds[np.argmax(agreement / np.sqrt(centred**2 @ areas + 1e-9))]

    def problem(self, basis: np.ndarray, seed: np.ndarray | None = None) -> Problem:
        """Return the energy whose weights are a mixture of the columns of `basis`."""
        return Problem(
            edges=self.cues.graph.edges,
            pairwise=pairwise_terms(self.cues) @ basis,
            unary=unary_terms(self.cues, seed) @ basis,
            areas=self.cues.areas,
            inside=object_shares(self.pixel_counts),
        )


def cue_rows(observed: Observed) -> dict[str, Rows]:
    """Return the rows that each cue's calibration is fitted to, by the cue's name."""
    measured, owners = observed.cues.measured, observed.pixel_counts.argmax(axis=1)
    first, second = owners[measured.graph.edges].T
    inside = object_shares(observed.pixel_counts)
    rows = {name: (features, first == second) for name, features in measured.on_edges.items()}
    rows["rim"] = measured.on_nodes["rim"], 1 - inside
    rows["parts"] = measured.on_nodes["parts"], inside
    return rows


def fit_energy(
    observed: Sequence[Observed], used: Sequence[str] = TERMS, lambda_: float | None = None
) -> np.ndarray:
    """Return the weights of the energy's `TERMS`, of which only those in `used` may be above 0.

    `lambda_` is passed on to `fit_weights`.
    """
    axes, on_edges = np.eye(len(TERMS)), np.isin(TERMS, EDGE_TERMS)
    basis = axes[:, [name in used and name != "seed" for name in TERMS]]
    weights = basis @ fit_weights([one.problem(basis) for one in observed], SVM_C, lambda_)

    # The SVM wants the whole truth to beat every rival, thin legs and all, and so it makes cutting
    # too cheap. The regions that the search finds decide how much dearer it should be.
    if weights[~on_edges].any():
        trials = [weights * np.where(on_edges, factor, 1) for factor in EDGE_FACTORS]
        weights = max(trials, key=lambda trial: unseeded_abo(observed, trial))

    if "seed" in used:
        basis = np.column_stack([weights, axes[:, -1]])
        problems = [one.problem(basis, one.best_seed()) for one in observed]
        others, seed = fit_weights(problems, SVM_C, lambda_)
        weights[-1] = seed / max(others, MIN_EDGE_SHARE)
    return weights


def unseeded_abo(observed: Sequence[Observed], weights: np.ndarray) -> float:
    """Return the objects' mean best IoU with any region of the unbiased energy."""
    model = Model("multicue", {"weights": weights})
    best = [one.ious(one.pool(model, seeded=False).bits).max(axis=0) for one in observed]
    return float(np.concatenate(best).mean())


def scorer_rows(observed: Observed, model: Model, seeded: bool) -> Rows:
    """Label each candidate region by the cube of its best IoU, which makes the good fits count."""
    pool = observed.pool(model, seeded)
    best = observed.ious(pool.bits).max(axis=1, initial=0)
    return region_features(observed.cues, pool), best**3


def pick_rows(observed: Observed, model: Model) -> Rows:
    """Label the first picks by their best IoU with an object."""
    pool = observed.pool(model, seeded=True)
    picks = pick(observed.cues, pool, model, PICKS)
    return picks.evidence, observed.ious(pool.bits[picks.order]).max(axis=1, initial=0)
