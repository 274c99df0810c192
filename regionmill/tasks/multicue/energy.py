"""The energy of equation 6, and its minima at every scale.

Lengths are in units of the square root of the image's area, and areas are shares of the image,
so no weight depends on the image's size.
"""

from dataclasses import dataclass

import numpy as np

from regionmill.tasks.adjacency import Adjacency, pool
from regionmill.tasks.multicue.appearance import Histograms
from regionmill.tasks.multicue.layer import Layer
from regionmill.tasks.multicue.parametric import breakpoints
from regionmill.tasks.recipe import Model

CUES = ("colour", "texture", "gap", "symmetry")
WEIGHTS = (*CUES, "area", "seed")
# Every cue, a value from 0 to 1, is raised to this power. An object's outline is longer than a
# short cut through it, and is the cheaper of the two only if it costs many times less per pixel.
SHARPNESS = 12
SKIP = 0.05  # an interval of lambda whose ends differ by less than this in area is not split
# The border's cost is all that keeps the unbiased figure from filling the image. A colour seed does
# that too, so under one only this share is paid, and the image's edge may cut through an object.
SEEDED_BORDER = 0.05


@dataclass(frozen=True)
class Cues:
    """What it costs, for each unit of length and by each of `CUES`, to part two neighbours.

    inner: (e, 4), across each edge. outer: (n, 4), between a superpixel and the outside of the
    image, which is one more node, always ground.
    For the scorer, plain: `inner` without `SHARPNESS`, and the superpixels' colours.
    """

    graph: Adjacency
    inner: np.ndarray
    outer: np.ndarray
    plain: np.ndarray
    colours: np.ndarray

    @property
    def areas(self) -> np.ndarray:
        return self.graph.areas / self.graph.areas.sum(dtype=float)

    def pairwise(self) -> np.ndarray:
        """(e, 6): the terms of a cut edge, one for each of `WEIGHTS`."""
        lengths = self.graph.lengths / self.graph.areas.sum(dtype=float) ** 0.5
        return np.pad(self.inner * lengths[:, None], ((0, 0), (0, 2)))

    def unary(self, seed: np.ndarray | None = None) -> np.ndarray:
        """(n, 6): the terms of a superpixel in the figure, one for each of `WEIGHTS`."""
        lengths = self.graph.border.sum(axis=1) / self.graph.areas.sum(dtype=float) ** 0.5
        border, areas = self.outer * lengths[:, None], self.areas
        if seed is None:
            return np.column_stack([border, -areas, np.zeros(len(areas))])
        return np.column_stack([SEEDED_BORDER * border, -areas, -seed * areas])


def combine(
    layer: Layer, looks: Histograms, gaps: np.ndarray, symmetry: tuple[np.ndarray, np.ndarray]
) -> Cues:
    """The outside resembles every superpixel, shows no contour, and continues any part."""
    graph, (across, within) = layer.graph, symmetry
    gap, sharp_gap = (
        pool(layer.cracks.edges, values, len(graph.edges)) / graph.lengths
        for values in (gaps, gaps**SHARPNESS)
    )
    plain = np.column_stack([looks.similarities(graph.edges), gap, across])
    inner = plain**SHARPNESS
    inner[:, CUES.index("gap")] = sharp_gap
    outer = np.column_stack([np.ones((len(graph), 3), np.float32), within**SHARPNESS])
    return Cues(graph, inner, outer, plain, looks.colour)


def parametric_cuts(cues: Cues, seeds: np.ndarray | None, model: Model) -> np.ndarray:
    """The `breakpoints` of the unbiased energy, and then of the energy under each colour seed."""
    weights = model["weights"]
    unaries = [cues.unary(seed) @ weights for seed in (None, *(() if seeds is None else seeds))]
    pairwise = cues.pairwise() @ weights
    return breakpoints(cues.graph.edges, pairwise, np.array(unaries), cues.areas, SKIP)
