"""`multicue`: three cues in one energy, its minimum cuts at every scale, and an order."""

import numpy as np

from regionmill.tasks.multicue.appearance import appearance
from regionmill.tasks.multicue.candidates import candidates
from regionmill.tasks.multicue.closure import closure
from regionmill.tasks.multicue.contours import contours
from regionmill.tasks.multicue.discs import discs
from regionmill.tasks.multicue.energy import Cues, combine, parametric_cuts
from regionmill.tasks.multicue.layer import Layer, superpixels
from regionmill.tasks.multicue.scorer import rank
from regionmill.tasks.multicue.seeds import colour_seeds
from regionmill.tasks.multicue.symmetry import symmetric_parts, symmetry
from regionmill.tasks.recipe import Model, Ranked, Stage

VERSION = 2


def recipe(
    image: np.ndarray, model: Model, limit: int | None, stage: Stage, color_seeds: bool = True
) -> Ranked:
    layer = stage(superpixels)(image)
    cues = observe(layer, model, stage)
    seeds = stage(colour_seeds)(image, layer) if color_seeds else None
    lambdas = stage(parametric_cuts)(cues, seeds, model)
    return stage(rank)(layer, cues, stage(candidates)(cues, lambdas), model, limit)


def observe(layer: Layer, model: Model, stage: Stage) -> Cues:
    looks = stage(appearance)(layer)
    evidence = stage(contours)(layer, model)
    gaps = stage(closure)(layer, evidence, model)
    parts = stage(symmetric_parts)(stage(discs)(layer, looks, evidence), model)
    return stage(combine)(layer, looks, gaps, stage(symmetry)(layer, parts))
