"""From labelled images to a model of `multicue`: detectors, cues, the energy, then the scorer."""

from collections.abc import Sequence

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.models import load_model
from regionmill.progress import say, track
from regionmill.storage.bsds import Segmented
from regionmill.storage.truth import Labelled
from regionmill.tasks.multicue.appearance import appearance
from regionmill.tasks.multicue.contours import contours
from regionmill.tasks.multicue.discs import discs
from regionmill.tasks.multicue.layer import resized, superpixels
from regionmill.tasks.recipe import Model, working_image
from regionmill.training.logistic import fit_logistic
from regionmill.training.multicue.detectors import Rows, affinity_rows, contour_rows, gap_rows
from regionmill.training.multicue.grouping import (
    Observed,
    cue_rows,
    fit_energy,
    pick_rows,
    scorer_rows,
)
from regionmill.training.multicue.views import View, object_shares, zoomed

# Rows sampled from each image. Links are sampled for each scale and each of the two classes.
RIDGES, CRACKS, LINKS, CUE_ROWS, REGIONS = 800, 500, 30, 600, 200


def train(
    examples: Labelled,
    *,
    also: Sequence[Labelled] = (),
    partitions: Sequence[Segmented] = (),
    from_scratch: bool = False,
    most_images: int = 200,
    seed: int = 0,
) -> Model:
    """Fit a model of `multicue`.

    Parameters
    ----------
    examples : Labelled
        Every part of the model learns from these.
    also : sequence of Labelled
        More images for the detectors and the scorer, but not for the energy.
    partitions : sequence of Segmented
        People's partitions of whole images. The contour detector is fitted to these, if given.
    from_scratch : bool
        Without `partitions`: fit the contour detector to the masks, or keep the shipped one.
    most_images : int
        How many images to sample from each set.
    seed : int
        On one machine, the same seed gives the same model.

    Raises
    ------
    RegionmillError
        If no sampled mask of a set shows an outline.
    """
    trainer = _Trainer(np.random.default_rng(seed))
    own = trainer.read(examples, most_images)
    others: list[View] = []
    for more in also:
        others += trainer.read(more, most_images)
    if partitions:
        trainer.fit_contours_to_partitions(partitions)
    elif from_scratch:
        trainer.fit_contours_to_masks(own + others)
    else:
        trainer.keep_shipped_contours()
    trainer.fit_detectors(own + others)
    observed = trainer.fit_cues(own)
    say("fitting the energy")
    trainer.arrays["weights"] = fit_energy(observed)
    observed += [Observed.of(view, trainer.model) for view in track(others, "more cues")]
    trainer.fit_scorer(own + others, observed)
    return trainer.model


class _Trainer:
    """Each step adds arrays to the model, and uses those of the steps before."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.arrays: dict[str, np.ndarray] = {}
        self.model = Model("multicue", self.arrays)

    def read(self, examples: Labelled, count: int) -> list[View]:
        chosen = np.sort(self.rng.permutation(len(examples))[:count]).tolist()
        views = [View.of(examples[index]) for index in track(chosen, "reading")]
        views = [view for view in views if np.ptp(view.instances)]
        if not views:
            root = examples.source.origin.root
            raise RegionmillError(f"{root}: none of these images' masks shows an object's outline")
        return views

    def sample(self, rows: Rows, count: int) -> Rows:
        features, targets = rows
        chosen = self.rng.permutation(len(targets))[:count]
        return features[chosen].astype(np.float32), targets[chosen].astype(np.float32)

    def fit(
        self, name: str, rows: list[Rows], balance: float, width: int = 0, decay: float = 1e-4
    ) -> None:
        """Fit a logistic model, and add it under `name`.

        At a `balance` of 0 all rows count the same, and at 1 the two classes do.
        """
        features, targets = map(np.concatenate, zip(*rows, strict=True))
        share = np.clip(targets.mean(), 1e-3, 1 - 1e-3)
        importance = (targets / share + (1 - targets) / (1 - share)) ** balance
        output, hidden = fit_logistic(
            features, targets, self.rng, importance=importance, width=width, decay=decay
        )
        self.arrays[f"{name}_output"] = output
        if hidden is not None:
            self.arrays[f"{name}_hidden"] = hidden

    def keep_shipped_contours(self) -> None:
        shipped = load_model("multicue")
        self.arrays |= {name: shipped[name] for name in ("contour_hidden", "contour_output")}

    def fit_contours_to_masks(self, views: list[View]) -> None:
        rows = [
            self.sample(contour_rows(superpixels(view.image), [view.instances]), RIDGES)
            for view in track(views, "contours")
        ]
        self.fit("contour", rows, balance=0.5, width=32, decay=2e-5)

    def fit_contours_to_partitions(self, partitions: Sequence[Segmented]) -> None:
        rows = []
        for partition in track(partitions, "contours"):
            image = working_image(partition.pixels)
            people = [resized(segments, image.shape[:2]) for segments in partition.segmentations]
            rows.append(self.sample(contour_rows(superpixels(image), people), RIDGES))
        self.fit("contour", rows, balance=0, width=32, decay=2e-5)

    def fit_detectors(self, views: list[View]) -> None:
        gaps, links = [], []
        for view in track(views, "gaps and parts"):
            layer = superpixels(view.image)
            contour_map = contours(layer, self.model)
            gaps.append(self.sample(gap_rows(layer, contour_map, view.instances), CRACKS))
            scales = discs(layer, appearance(layer), contour_map)
            inside = object_shares(view.pixel_counts(layer.labels))
            for features, is_medial in affinity_rows(scales, inside, view.instances):
                for chosen in (is_medial, ~is_medial):  # medial links are rare
                    links.append(self.sample((features[chosen], is_medial[chosen]), LINKS))
        self.fit("gap", gaps, balance=1)
        self.fit("affinity", links, balance=0.5, width=32, decay=3e-4)

    def fit_cues(self, views: list[View]) -> list[Observed]:
        """Calibrate each cue on its own, and return the views under those calibrations."""
        observed = [Observed.of(view, self.model) for view in track(views, "cues")]
        rows = [cue_rows(one) for one in observed]
        for name in rows[0]:
            self.fit(name, [self.sample(by_cue[name], CUE_ROWS) for by_cue in rows], balance=1)
        return [one.recalibrated(self.model) for one in observed]

    def fit_scorer(self, views: list[View], observed: list[Observed]) -> None:
        rows = []
        for view, whole in zip(track(views, "scorer"), observed, strict=True):
            for one in (whole, Observed.of(zoomed(view, self.rng), self.model)):
                rows.append(self.sample(scorer_rows(one, self.model, seeded=True), REGIONS))
                rows.append(self.sample(scorer_rows(one, self.model, seeded=False), REGIONS // 5))
        self.fit("scorer", rows, balance=0, width=24, decay=3e-4)
        picks = [pick_rows(whole, self.model) for whole in track(observed, "predicted IoU")]
        self.fit("calibration", picks, balance=0, decay=1e-5)
