"""`multicue`: three cues in one energy, its minimum cuts at every scale, and an order."""

import numpy as np

from regionmill.tasks.multicue.appearance import appearance
from regionmill.tasks.multicue.candidates import candidates
from regionmill.tasks.multicue.closure import closure
from regionmill.tasks.multicue.contours import contours
from regionmill.tasks.multicue.cues import Measurements, calibrate, measurements
from regionmill.tasks.multicue.discs import discs
from regionmill.tasks.multicue.energy import parametric_cuts
from regionmill.tasks.multicue.layer import Layer, superpixels
from regionmill.tasks.multicue.scorer import rank
from regionmill.tasks.multicue.seeds import colour_seeds
from regionmill.tasks.multicue.symmetry import symmetric_parts
from regionmill.tasks.recipe import Model, Ranked, Stage


def recipe(
    image: np.ndarray, model: Model, limit: int | None, stage: Stage, color_seeds: bool = True
) -> Ranked:
    layer = stage(superpixels)(image)
    cues = stage(calibrate)(measure(layer, model, stage), model)
    seeds = stage(colour_seeds)(layer) if color_seeds else None
    lambdas = stage(parametric_cuts)(cues, seeds, model)
    return stage(rank)(layer, cues, stage(candidates)(cues, lambdas), model, limit)


def measure(layer: Layer, model: Model, stage: Stage) -> Measurements:
    histograms = stage(appearance)(layer)
    contour_map = stage(contours)(layer, model)
    gaps = stage(closure)(layer, contour_map, model)
    parts = stage(symmetric_parts)(stage(discs)(layer, histograms, contour_map), model)
    return stage(measurements)(layer, histograms, gaps, parts)
