"""The energy of equation 6, and its minima at every scale.

Lengths are in units of the square root of the image's area, and areas are shares of the image,
so no weight depends on the image's size.
"""

import numpy as np

from regionmill.tasks.multicue.cues import Cues
from regionmill.tasks.multicue.parametric import breakpoints
from regionmill.tasks.recipe import Model

EDGE_TERMS = ("colour", "texture", "gap", "symmetry")
NODE_TERMS = ("rim", "parts", "seed")
TERMS = (*EDGE_TERMS, *NODE_TERMS)  # a model's "weights" has one for each
SKIP = 0.05  # an interval of lambda whose ends differ by less than this in area is not split
# The border, the rim and the parts all point to the main object. Under a colour seed they count
# only by this share, so that other objects are found too, also those at the border.
SEEDED_SHARE = 0.05
SEED_STRENGTHS = (0.25, 1.5)  # times the seed's weight; a stronger seed finds smaller things


def pairwise_terms(cues: Cues) -> np.ndarray:
    """Return (e, 7): what each of `TERMS` charges for cutting an edge."""
    lengths = cues.graph.lengths / cues.graph.areas.sum(dtype=float) ** 0.5
    return np.pad(cues.cut_costs * lengths[:, None], ((0, 0), (0, len(NODE_TERMS))))


def unary_terms(cues: Cues, seed: np.ndarray | None = None) -> np.ndarray:
    """Return (n, 7): what each of `TERMS` charges for a superpixel in the figure.

    The outside of the image is ground, and no cue sees a boundary along the image's border.
    """
    areas = cues.areas
    border = cues.graph.border.sum(axis=1) / cues.graph.areas.sum(dtype=float) ** 0.5
    terms = [border] * len(EDGE_TERMS) + [cues.ground * areas, -cues.figure * areas]
    if seed is None:
        return np.column_stack([*terms, np.zeros(len(areas))])
    return np.column_stack([SEEDED_SHARE * np.column_stack(terms), -seed * areas])


def energy_weights(model: Model) -> np.ndarray:
    """Return the weight of each of `TERMS`."""
    weights = model["weights"]
    if len(weights) == len(TERMS):
        return weights
    *on_edges, _area, seed = weights  # a model file of release 0.1 has no rim and no parts
    return np.array([*on_edges, 0, 0, seed])


def parametric_cuts(cues: Cues, seeds: np.ndarray | None, model: Model) -> np.ndarray:
    """Return the `breakpoints` (energies, n) of the unbiased energy, then of the seeded ones."""
    weights = energy_weights(model)
    unaries = [unary_terms(cues) @ weights]
    if seeds is not None:
        for strength in SEED_STRENGTHS:
            unaries += [unary_terms(cues, strength * seed) @ weights for seed in seeds]
    pairwise = pairwise_terms(cues) @ weights
    return breakpoints(cues.graph.edges, pairwise, np.array(unaries), cues.areas, SKIP)
