"""The image network's own best regions, as masks over the superpixels.

They are candidates themselves, and evidence for the three networks that follow.
"""

from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel
from regionmill.regions.suppression import suppress_boxes
from regionmill.tasks.learned.cells import LAYERS, Cells

# What a score counts for in choosing detections: that of an object, a whole region and a part.
PRIORITIES = np.array([1, 0.2, 0.1], np.float32)
MAX_BOX_IOU = 0.45
MAX_LOGIT = 8


class Detections(NamedTuple):
    """d regions over n superpixels, likeliest first. All arrays are float32."""

    logits: np.ndarray  # (d, n): that a superpixel belongs to the region
    scores: np.ndarray  # (3, d): its quality as an object, as a whole region, and as a part
    sizes: np.ndarray  # (d, 2): its box's width and height, in pixels

    @classmethod
    def none(cls, superpixels: int) -> "Detections":
        shapes = (0, superpixels), (3, 0), (0, 2)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))


def detect(cells: Cells, prototypes: np.ndarray, centres: np.ndarray, limit: int) -> Detections:
    """Choose up to `limit` cells with distinct boxes, and draw their masks.

    `prototypes` (n, PROTOTYPES) and `centres` (n, 2), in pixels, are the superpixels' means.
    """
    by_layer = cells.scores.reshape(-1, LAYERS, 2)
    scores = np.zeros((3, len(by_layer) * LAYERS), np.float32)
    scores[:2, 0::LAYERS] = by_layer[:, 0].T  # a whole is an object, or another region
    scores[2, 1::LAYERS] = by_layer[:, 1, 1]  # a part is only ever a part
    middles, sizes = cells.centres.reshape(-1, 2), cells.sizes.reshape(-1, 2)

    order = np.argsort(-(PRIORITIES @ scores))
    boxes = np.hstack([middles - sizes / 2, middles + sizes / 2]).take(order, axis=0)
    chosen = order[suppress_boxes(4 * boxes, MAX_BOX_IOU, limit)]  # in quarters of a pixel

    weights = cells.mask_weights[np.unravel_index(chosen, cells.sizes.shape[:3])]
    logits = weights[:, :-1] @ prototypes.T
    biases = weights[:, -1] + 2
    _confine(logits, biases, middles[chosen], sizes[chosen], np.ascontiguousarray(centres.T))
    return Detections(logits, scores.take(chosen, axis=1), sizes[chosen])


def evidence(detections: Detections, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what the detections say of each node, (n, 3), and of each edge, (e, 6).

    For each kind of score, that is the best detection that holds the node; the best that
    separates the edge's ends; and the best that holds both.
    """
    memberships = np.ascontiguousarray(detections.logits.T)
    np.clip(memberships / 5 + 0.5, 0, 1, out=memberships)
    return _evidence(memberships, detections.scores, edges)


@kernel(fastmath=True)
def _confine(
    logits: np.ndarray,
    biases: np.ndarray,
    middles: np.ndarray,
    sizes: np.ndarray,
    places: np.ndarray,
) -> None:
    """Add to `logits` (d, n) each bias, and a penalty for the (2, n) `places` far from the box.

    The penalty rises gently inside the box and steeply outside it, as in training.
    """
    zero, one, steep = np.float32(0), np.float32(1), np.float32(1.5)
    limit = np.float32(MAX_LOGIT)
    for detection in range(len(logits)):
        row = logits[detection]
        for axis in range(2):
            middle = middles[detection, axis]
            scale = np.float32(1 / (sizes[detection, axis] / 2 + 2))
            for node in range(len(row)):
                distance = abs(places[axis, node] - middle) * scale
                row[node] -= steep * min(distance * distance, one)
                row[node] -= np.float32(20) * min(max(distance - one, zero), steep)
        for node in range(len(row)):
            row[node] = min(max(row[node] + biases[detection], -limit), limit)


@kernel(fastmath=True)
def _evidence(
    memberships: np.ndarray, scores: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # Numba vectorises sums but not maxima, so "the best" is a 4-norm.
    powers, memberships = scores**4, memberships * memberships
    of_nodes = np.zeros((len(memberships), 3), np.float32)
    for node in range(len(memberships)):
        for kind in range(3):
            holds = np.float32(0)
            for detection in range(memberships.shape[1]):
                holds += powers[kind, detection] * memberships[node, detection] ** 2
            of_nodes[node, kind] = holds
    of_edges = np.zeros((len(edges), 6), np.float32)
    for edge in range(len(edges)):
        first, second = memberships[edges[edge, 0]], memberships[edges[edge, 1]]
        for kind in range(3):
            separates = joins = np.float32(0)
            for detection in range(len(first)):
                difference = (first[detection] - second[detection]) ** 2
                separates += powers[kind, detection] * difference * difference
                joins += powers[kind, detection] * first[detection] * second[detection]
            of_edges[edge, kind], of_edges[edge, 3 + kind] = separates, joins
    return np.sqrt(np.sqrt(of_nodes)), np.sqrt(np.sqrt(of_edges))
