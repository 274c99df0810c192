"""Fit the energy's weights and the scorer, once the detectors are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regionmill.regions.bits import sums
from regionmill.tasks.adjacency import histograms
from regionmill.tasks.multicue.candidates import candidates
from regionmill.tasks.multicue.energy import CUES, WEIGHTS, Cues, parametric_cuts
from regionmill.tasks.multicue.layer import superpixels
from regionmill.tasks.multicue.recipe import observe
from regionmill.tasks.multicue.scorer import pick, region_features
from regionmill.tasks.multicue.seeds import colour_seeds
from regionmill.tasks.recipe import Model, directly
from regionmill.training.learned.lessons import VOID, Lesson
from regionmill.training.multicue.detectors import Rows
from regionmill.training.multicue.svm import Problem, fit_weights

SVM_C = 1000.0
MIN_SAY = 0.1  # of the cues under a seed, should colour alone separate the training objects


@dataclass(frozen=True)
class Observed:
    """pixels: (n, 1 + objects), each superpixel's pixels in the background and in each object."""

    cues: Cues
    seeds: np.ndarray
    pixels: np.ndarray

    @classmethod
    def of(cls, lesson: Lesson, model: Model) -> "Observed":
        layer = superpixels(lesson.image)
        cues, seeds = observe(layer, model, directly), colour_seeds(lesson.image, layer)
        return cls(cues, seeds, labelled_pixels(layer.labels, lesson))

    def ious(self, bits: np.ndarray) -> np.ndarray:
        """(regions, objects), without the void pixels."""
        shared = sums(bits, self.pixels)
        unions = shared.sum(axis=1, keepdims=True) + self.pixels.sum(axis=0) - shared
        return (shared / np.maximum(unions, 1))[:, 1:]

    def best_seed(self) -> np.ndarray:
        """The colour seed that correlates best with the objects; zeros if there is none."""
        areas, seeds = self.cues.areas, np.vstack([np.zeros(len(self.pixels)), self.seeds])
        centred = seeds - (seeds @ areas)[:, None]
        agreement = centred @ (object_shares(self.pixels) * areas)
        return seeds[np.argmax(agreement / np.sqrt(centred**2 @ areas + 1e-9))]

    def problem(self, basis: np.ndarray, seed: np.ndarray | None = None) -> Problem:
        """The energy whose `WEIGHTS` are a mixture of the columns of `basis`."""
        cues, inside = self.cues, object_shares(self.pixels)
        pairwise, unary = cues.pairwise() @ basis, cues.unary(seed) @ basis
        return Problem(cues.graph.edges, pairwise, unary, cues.areas, inside)


def instances(lesson: Lesson) -> np.ndarray:
    return np.where(lesson.segments[0] == VOID, 0, lesson.segments[0]).astype(np.int32)


def labelled_pixels(labels: np.ndarray, lesson: Lesson) -> np.ndarray:
    void = int(instances(lesson).max()) + 1
    words = np.minimum(lesson.segments[0], void).astype(np.int32)
    return histograms(labels, words, int(labels.max()) + 1, void + 1)[:, :void]


def object_shares(pixels: np.ndarray) -> np.ndarray:
    return pixels[:, 1:].sum(axis=1) / np.maximum(pixels.sum(axis=1), 1)


def fit_energy(observed: Sequence[Observed], used: Sequence[str] = CUES) -> np.ndarray:
    """The energy's `WEIGHTS`, with only the cues named in `used`.

    First the cues' and the area's, on the unbiased energy. Then the seed's, against their sum.
    """
    axes = np.eye(len(WEIGHTS))
    basis = axes[:, np.isin(WEIGHTS, [*used, "area"])]
    weights = basis @ fit_weights([one.problem(basis) for one in observed], SVM_C)
    basis = np.column_stack([weights * np.isin(WEIGHTS, CUES), axes[:, -2:]])
    cues, _, seed = fit_weights([one.problem(basis, one.best_seed()) for one in observed], SVM_C)
    weights[-1] = seed / max(cues, MIN_SAY)
    return weights


def scorer_rows(observed: Observed, model: Model, seeded: bool) -> Rows:
    """Each candidate region, and its best IoU with an object."""
    cues = observed.cues
    pool = candidates(cues, parametric_cuts(cues, observed.seeds if seeded else None, model))
    return region_features(cues, pool), observed.ious(pool.bits).max(axis=1, initial=0)


def calibration_rows(observed: Observed, model: Model) -> Rows:
    """The first hundred picks, and their best IoU with an object."""
    pool = candidates(observed.cues, parametric_cuts(observed.cues, observed.seeds, model))
    order, _, evidence = pick(observed.cues, pool, model, 100)
    return evidence, observed.ious(pool.bits[order]).max(axis=1, initial=0)
