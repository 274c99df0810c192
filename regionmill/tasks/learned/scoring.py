"""Score the candidates, and put them in order."""

from typing import NamedTuple

import numpy as np

from regionmill.regions.bits import sums
from regionmill.regions.objects import pick_objects
from regionmill.tasks.learned.boundaries import GraphOutputs
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.measurements import score_inputs
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.learned.search import Candidates
from regionmill.tasks.ranking import diverse_order
from regionmill.tasks.recipe import Model, Ranked

# How much a region of any kind counts against an object. It keeps things that no training label
# names, and stuff such as sky, in every budget.
REGION_WEIGHT = 0.06
# The whole objects of at least this confidence have their merits raised by this factor.
MIN_FAVOURED_CONFIDENCE, OBJECT_FAVOUR = 0.25, 1.5
# The confidence of a large, crisp, free-standing region that is no object of a known class.
UNNAMED_CONFIDENCE = 0.6
SUBJECT_SHARE = 0.06  # of the image: a smaller region counts for less as such an unnamed thing


class Scored(NamedTuple):
    """Regions over n superpixels, in no order. All but the first two have a row for each."""

    labels: np.ndarray  # (h, w)
    areas: np.ndarray  # (n,)
    bits: np.ndarray
    merits: np.ndarray  # what each is worth as a proposal, were there no other
    predicted_iou: np.ndarray
    objectness: np.ndarray

    def order(self, limit: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the first `limit` rows of an order that is good and varied, and their scores."""
        # The root evens out the merits, so that overlap with earlier picks counts for more.
        return diverse_order(self.bits, self.areas, np.sqrt(self.merits), limit, squared=False)

    def subset(self, rows: np.ndarray) -> "Scored":
        return self._replace(
            bits=self.bits[rows],
            merits=self.merits[rows],
            predicted_iou=self.predicted_iou[rows],
            objectness=self.objectness[rows],
        )


def score(
    scene: Scene,
    predicted: GraphOutputs,
    candidates: Candidates,
    model: Model,
    budget: Budget,
    coverage: float,
) -> Scored:
    """Run the score network on the candidates of a scene that shows `coverage` of its image."""
    inputs = score_inputs(scene, predicted, candidates, budget)
    [estimates] = run_network(model, "scores", inputs)
    iou, as_object, as_region, *confidence = estimates.T
    graph = scene.graph
    per_node = np.column_stack([graph.areas, graph.border.sum(axis=1)])
    area, border = sums(candidates.bits, per_node).T
    share = coverage * area / scene.labels.size
    # Larger regions count for more. The root lifts doubtful regions above a third copy of an
    # object that is already found.
    region_weight = REGION_WEIGHT * np.clip((200 * share) ** 0.3, 0.7, 2)
    merits = (as_object + region_weight * np.sqrt(as_region)) / (1 + 2 * REGION_WEIGHT)
    objectness = iou  # a model of format 1 gives no confidence, but its IoU is that with an object
    if confidence:
        objectness = _objectness(confidence[0], iou, share, border / np.sqrt(area))
    return Scored(scene.labels, graph.areas, candidates.bits, merits, iou, objectness)


def rank(scored: Scored, limit: int | None) -> Ranked:
    """Return the first `limit` regions, best first."""
    # The objects come before their near copies, so that picking them from a store of the best
    # proposals gives what picking them from all does.
    areas = scored.areas.astype(np.int64)
    objects = pick_objects(scored.bits, areas, scored.objectness, MIN_FAVOURED_CONFIDENCE)
    merits = scored.merits.copy()
    merits[objects] *= OBJECT_FAVOUR
    order, scores = scored._replace(merits=merits / OBJECT_FAVOUR).order(limit)
    best = scored.subset(order)
    return Ranked(best.labels, best.bits, scores, best.predicted_iou, best.objectness)


def _objectness(
    named: np.ndarray, iou: np.ndarray, share: np.ndarray, border: np.ndarray
) -> np.ndarray:
    """Add, to the confidence of being an object of a known class, that of being any other thing.

    No label tells such things from stuff. But sky, road and wall run off the picture's edge:
    `border` is a region's contact with that edge, over the root of its area.
    """
    free_standing = np.exp(-(border**2))
    prominent = np.sqrt(np.minimum(share / SUBJECT_SHARE, 1))
    unnamed = UNNAMED_CONFIDENCE * iou * free_standing * prominent
    return named + (1 - named) ** 2 * unnamed
