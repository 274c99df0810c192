"""Score the candidates, and put them in order."""

import numpy as np

from regionmill.regions.bits import distinct
from regionmill.tasks.learned.beliefs import Beliefs
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.measurements import score_inputs
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.ranking import diverse_order
from regionmill.tasks.recipe import Model, Ranked

# How much a region of any kind counts against an object. It keeps things that no training label
# names, and stuff such as sky, in every budget.
REGION_WEIGHT = 0.1


def candidates(*searches: np.ndarray) -> np.ndarray:
    bits = np.concatenate(searches)
    return bits[distinct(bits)]


def rank(
    scene: Scene, beliefs: Beliefs, bits: np.ndarray, model: Model, limit: int | None
) -> Ranked:
    [estimates] = run_network(model, "scores", *score_inputs(scene, beliefs, bits))
    iou, as_object, as_region = estimates.T
    # The root gives variety more say: a second try at one object is worth less than a first.
    merit = np.cbrt((as_object + REGION_WEIGHT * as_region) / (1 + REGION_WEIGHT))
    order, scores = diverse_order(bits, scene.graph.areas, merit, limit)
    return Ranked(scene.labels, bits[order], scores, iou[order])
