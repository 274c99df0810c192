"""From labelled images to a model of `multicue`: detectors, then the energy, then the scorer."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from regionmill.errors import RegionmillError
from regionmill.models import load_model
from regionmill.storage.bsds import Segmented
from regionmill.storage.truth import Labelled
from regionmill.tasks.multicue.appearance import appearance
from regionmill.tasks.multicue.contours import contours
from regionmill.tasks.multicue.discs import discs
from regionmill.tasks.multicue.layer import superpixels
from regionmill.tasks.recipe import Model
from regionmill.training.learned.lessons import Lesson
from regionmill.training.multicue.detectors import (
    Rows,
    affinity_rows,
    contour_rows,
    gap_rows,
)
from regionmill.training.multicue.grouping import (
    Observed,
    calibration_rows,
    fit_energy,
    instances,
    labelled_pixels,
    object_shares,
    scorer_rows,
)
from regionmill.training.multicue.network import balanced, fit_network
from regionmill.training.multicue.views import zoomed_view

Arrays = dict[str, np.ndarray]
Item = TypeVar("Item")

VIEWS = 2  # zoomed views of each image that the scorer sees
# Rows sampled from each image or view.
RIDGES, CRACKS, LINKS, REGIONS, UNZOOMED_REGIONS = 2000, 1000, 1000, 300, 150


def train(
    examples: Labelled,
    partitions: Sequence[Segmented] = (),
    *,
    most_images: int = 200,
    seed: int = 0,
    progress: bool = True,
) -> Model:
    """Fit to a sample of `most_images` examples.

    Contours need people's partitions of whole images. Without any, the shipped detector stays.
    """
    trainer = _Trainer(np.random.default_rng(seed), progress)
    chosen = np.sort(trainer.rng.permutation(len(examples))[:most_images])
    lessons = [Lesson.from_objects(examples[i]) for i in trainer.each(chosen.tolist(), "reading")]
    lessons = [lesson for lesson in lessons if np.ptp(instances(lesson))]
    if not lessons:
        raise RegionmillError(
            f"{examples.source.origin.root}: none of these images' masks shows an object's outline"
        )
    trainer.fit_contours(partitions)
    trainer.fit_detectors(lessons)
    trainer.fit_grouping(lessons)
    return trainer.model


class _Trainer:
    """Each step adds arrays to the model, and uses those of the steps before."""

    def __init__(self, rng: np.random.Generator, progress: bool) -> None:
        self.rng, self.progress = rng, progress
        self.arrays: Arrays = {}
        self.model = Model("multicue", self.arrays)

    def each(self, items: Sequence[Item], step: str) -> Iterator[Item]:
        return iter(tqdm(items, step, unit="image", disable=not self.progress))

    def sample(self, rows: Rows, count: int) -> Rows:
        chosen = self.rng.permutation(len(rows[1]))[:count]
        return rows[0][chosen].astype(np.float32), rows[1][chosen].astype(np.float32)

    def fit(self, name: str, rows: list[Rows], balance: float, width: int, decay: float) -> None:
        """`balance` runs from 0, where rows count the same, to 1, where the two classes do."""
        features, targets = (np.concatenate(part) for part in zip(*rows, strict=True))
        importance = balanced(targets) ** balance
        self.arrays |= fit_network(name, features, targets, importance, self.rng, width, decay)

    def fit_contours(self, partitions: Sequence[Segmented]) -> None:
        if not partitions:
            shipped = load_model("multicue").arrays
            self.arrays |= {k: v for k, v in shipped.items() if k.startswith("contour_")}
            return
        rows = [
            self.sample(contour_rows(superpixels(lesson.image), lesson.segments), RIDGES)
            for lesson in map(Lesson.from_regions, self.each(partitions, "contours"))
        ]
        self.fit("contour", rows, balance=0, width=32, decay=2e-5)

    def fit_detectors(self, lessons: list[Lesson]) -> None:
        gaps, links = [], []
        for lesson in self.each(lessons, "gaps and parts"):
            layer, objects = superpixels(lesson.image), instances(lesson)
            evidence = contours(layer, self.model)
            inside = object_shares(labelled_pixels(layer.labels, lesson))
            scales = discs(layer, appearance(layer), evidence)
            gaps.append(self.sample(gap_rows(layer, evidence, objects), CRACKS))
            links.append(self.sample(affinity_rows(scales, inside, objects), LINKS))
        self.fit("gap", gaps, balance=1, width=0, decay=1e-4)
        self.fit("affinity", links, balance=0.5, width=16, decay=1e-3)

    def fit_grouping(self, lessons: list[Lesson]) -> None:
        observed = [Observed.of(lesson, self.model) for lesson in self.each(lessons, "energy")]
        self.arrays["weights"] = fit_energy(observed)
        rows = []
        for lesson, whole in zip(self.each(lessons, "scorer"), observed, strict=True):
            views = [Observed.of(zoomed_view(lesson, self.rng), self.model) for _ in range(VIEWS)]
            for view in (whole, *views):
                count = UNZOOMED_REGIONS if view is whole else REGIONS
                rows.append(self.sample(scorer_rows(view, self.model, seeded=True), count))
                rows.append(self.sample(scorer_rows(view, self.model, seeded=False), count // 10))
        self.fit("scorer", rows, balance=0, width=16, decay=2e-3)
        picks = [
            calibration_rows(whole, self.model) for whole in self.each(observed, "calibration")
        ]
        self.fit("calibration", picks, balance=0, width=0, decay=1e-5)
