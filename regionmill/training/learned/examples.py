"""A view as a graph of superpixels, and what its labels say of each superpixel."""

from dataclasses import dataclass

import numpy as np

from regionmill.methods import DEFAULT_RESOLUTION
from regionmill.tasks.adjacency import histograms
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.recipe import describe
from regionmill.tasks.recipe import Model
from regionmill.training.learned.labels import FIRST_REGION, VOID, Kind
from regionmill.training.learned.views import Views

LOW_RESOLUTION = 0.17  # the share of views that are searched under the default resolution
MIN_REGION_AREA = 10  # in pixels; a crop leaves smaller scraps of regions


@dataclass(frozen=True)
class GraphExample:
    """A scene of n superpixels, with m labelled regions."""

    scene: Scene
    budget: Budget
    overlaps: np.ndarray  # (n, m): the pixels of each superpixel in each region
    kinds: np.ndarray  # (m,)
    areas: np.ndarray  # (n,): the pixels of each superpixel that are not void
    exhaustive: bool  # as in `TrainingImage`
    pasted: bool

    @classmethod
    def draw(cls, views: Views, model: Model, rng: np.random.Generator) -> "GraphExample":
        """Draw a random view, and describe it with the image network of `model`."""
        view, resolution = views.photo(rng), DEFAULT_RESOLUTION
        if rng.random() < LOW_RESOLUTION:
            resolution = int(rng.integers(224, 352))
            view = view.scaled(resolution / DEFAULT_RESOLUTION)
        budget = Budget.of(model, resolution)
        scene = describe(view.pixels, model, budget)
        wholes, parts = (
            histograms(scene.labels, regions, len(scene.graph), len(view.kinds))
            for regions in view.regions
        )
        overlaps = wholes + parts
        present = overlaps.sum(axis=0) >= MIN_REGION_AREA
        present[:FIRST_REGION] = False
        areas = scene.graph.areas - wholes[:, VOID]
        overlaps, kinds = overlaps[:, present], view.kinds[present]
        return cls(scene, budget, overlaps, kinds, areas, view.exhaustive, view.pasted)

    def shares(self, *kinds: Kind) -> np.ndarray:
        """Return each superpixel's shares, (n, k), in the k regions of these kinds."""
        return self.overlaps[:, np.isin(self.kinds, kinds)] / (self.areas[:, None] + 1e-6)
