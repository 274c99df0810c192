"""Score every candidate by its shape, closure, content and agreement with the seeds; rank them."""

import numpy as np

from regionmill.jit import kernel
from regionmill.regions.bits import bounds, distinct, sums
from regionmill.tasks.learned.beliefs import Beliefs
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.learned.search import Cuts
from regionmill.tasks.outlines import outline_sums
from regionmill.tasks.ranking import diverse_order
from regionmill.tasks.recipe import Model, Ranked

REGION_WEIGHT = 0.1


def candidates(local: np.ndarray, cuts: Cuts) -> np.ndarray:
    bits = np.concatenate([local, cuts.bits])
    return bits[distinct(bits)]


def rank(
    scene: Scene, beliefs: Beliefs, local: np.ndarray, cuts: Cuts, model: Model, limit: int | None
) -> Ranked:
    bits = candidates(local, cuts)
    [estimates] = run_network(model, "scores", *score_inputs(scene, beliefs, cuts, bits))
    iou, as_object, as_region = estimates.T
    scores = np.sqrt((as_object + REGION_WEIGHT * as_region) / (1 + REGION_WEIGHT))
    order, scores = diverse_order(bits, scene.graph.areas, scores, limit)
    return Ranked(scene.labels, bits[order], scores, iou[order])


def score_inputs(
    scene: Scene, beliefs: Beliefs, cuts: Cuts, bits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate: measurements, and the mean states of its nodes and of its outline."""
    graph, shares = scene.graph, scene.shares[:, None]
    unit = np.float32(scene.labels.size**0.5)
    lengths = graph.lengths[:, None] / unit
    boundaries = beliefs.boundaries
    along = [boundaries, np.sqrt(boundaries), boundaries < 0.08, scene.edges[:, :2]]
    along = (
        np.hstack([np.ones_like(lengths), *along, beliefs.edge_states], dtype=np.float32) * lengths
    )
    outline = outline_sums(graph, bits, along)
    around = np.zeros((len(graph), 3), np.float32)
    np.add.at(around, graph.edges, along[:, None, :3])

    x, y = scene.centres.T.astype(np.float64)
    moments = np.column_stack([x, y, scene.spreads + scene.centres**2, x * y, beliefs.figure])
    plain = sums(bits, np.hstack([shares, moments * shares, graph.border / unit, around]))
    area, moments, border, around = np.split(plain, [1, 7, 11], axis=1)
    x, y, xx, yy, xy, figure = (moments / area).T
    xx, yy, xy = np.maximum(xx - x * x, 1e-7), np.maximum(yy - y * y, 1e-7), xy - x * y
    within = (around - outline[:, :3]) / 2
    open_length = outline[:, 0] + 1e-4
    length = open_length + border.sum(axis=1)
    boxes = bounds(bits, scene.boxes) / unit
    width, height = (boxes[:, 2:] - boxes[:, :2]).T

    pooled = sums(bits, np.hstack([beliefs.states, cuts.masks.T]) * shares)
    states, shared = np.split(pooled, [beliefs.states.shape[1]], axis=1)
    agreement = _agreement(bits, area[:, 0], shared, cuts.masks @ shares[:, 0], cuts.anchors)
    area = area[:, 0]
    measurements = np.column_stack([
        np.log(area) / 2 + 2, 2 * np.sqrt(area), 3 * x, 3 * y, 2 * figure,
        np.log(width) + 1, np.log(height) + 1, 2 * area / (width * height),
        np.log(length**2 / area) - 4, np.log(length / (width + height)) - 1,
        np.log((xx + yy) / area) + 1, np.log(xx / yy) / 2, np.abs(xy) / np.sqrt(xx * yy),
        3 * border / length[:, None], 3 * outline[:, 1:9] / open_length[:, None],
        np.log(np.maximum(within[:, 1:], 0) / length[:, None] + 0.01) + 2,
        4 * np.maximum(within[:, 1:], 0) / (np.maximum(within[:, :1], 0) + 0.01),
        2 * agreement,
    ]).astype(np.float32)  # fmt: skip
    states = np.hstack([states / np.float32(area[:, None]), outline[:, 9:] / open_length[:, None]])
    return measurements, states


@kernel(fastmath=True)
def _agreement(
    bits: np.ndarray, areas: np.ndarray, shared: np.ndarray, sizes: np.ndarray, anchors: np.ndarray
) -> np.ndarray:
    """How each region compares with the masks of the seeds inside it, and of those outside.

    Columns: the inner seeds' mean and best IoU, mean precision and recall, and their number;
    the outer seeds' best IoU, and how much of the region they claim.
    """
    out = np.zeros((len(bits), 7), np.float32)
    for row in range(len(bits)):
        inner = mean = best = precision = recall = outer_best = claimed = np.float32(0)
        area = np.float32(areas[row])
        for seed in range(len(anchors)):
            inside = np.float32(bits[row, anchors[seed] >> 3] >> (anchors[seed] & 7) & 1)
            both = shared[row, seed]
            iou = both / (area + sizes[seed] - both)
            inner += inside
            mean += inside * iou
            best, outer_best = max(best, inside * iou), max(outer_best, (1 - inside) * iou)
            precision += inside * both / area
            recall += inside * both / (sizes[seed] + np.float32(1e-9))
            claimed += (1 - inside) * both / area
        share = 1 / max(inner, 1)
        values = (
            mean * share, best * 1.0, precision * share, recall * share, np.log1p(inner) / 4,
            outer_best * 1.0, np.log1p(max(claimed, 0)) / 4,
        )  # fmt: skip
        for k in range(7):
            out[row, k] = values[k]
    return out
