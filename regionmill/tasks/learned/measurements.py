"""What the score network is told about each candidate region.

The constants only bring each measurement to about unit size.
"""

import numpy as np

from regionmill.regions.bits import bounds, pack, sums
from regionmill.tasks.learned.boundaries import GraphOutputs
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.cells import LAYERS
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.search import Candidates
from regionmill.tasks.moments import central_moments
from regionmill.tasks.outlines import inner_sums, outline_sums
from regionmill.tasks.ranking import shared_bits, sketch


def score_inputs(
    scene: Scene, predicted: GraphOutputs, candidates: Candidates, budget: Budget
) -> dict[str, np.ndarray]:
    """Return the score network's inputs, each with a row for every candidate."""
    bits = candidates.bits
    if not budget.outline_states:
        predicted = predicted._replace(edge_states=predicted.edge_states[:, :0])
    per_node = [np.ones_like(scene.shares), predicted.figure, scene.cells, scene.cells[:, :4] ** 2]
    totals = sums(bits, np.column_stack([*per_node, predicted.states]) * scene.shares[:, None])
    area = totals[:, 0]
    ends = np.cumsum([1, scene.cells.shape[1], 4])
    figure, cells, squares, states = np.split(totals[:, 1:] / area[:, None], ends, axis=1)
    boxes = bounds(bits, scene.boxes) / scene.unit
    outline, closure, outline_states = _closure(scene, predicted, bits)
    shape = _shape(scene, bits, boxes, area, outline)
    agreement = [
        np.log1p(candidates.votes),
        _box_agreement(scene, boxes, cells, squares),
        _mask_agreement(scene, bits),
    ]
    return {
        "measurements": np.hstack([shape, closure, 2 * figure], dtype=np.float32),
        "states": np.hstack([states, outline_states], dtype=np.float32),
        "agreement": np.hstack(agreement, dtype=np.float32),
    }


def _box_agreement(
    scene: Scene, boxes: np.ndarray, cells: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """How a candidate's box compares with those predicted inside it, and how much those vary."""
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2 - np.array(
        scene.labels.shape[::-1]
    ) / 2 / scene.unit
    sizes = boxes[:, 2:] - boxes[:, :2]
    columns = []
    for layer in np.split(cells, LAYERS, axis=1):
        shift = np.abs(layer[:, :2] - middles) / sizes
        growth = layer[:, 2:4] - np.log(sizes)
        columns += [np.log(shift + 0.03) + 2, np.tanh(2 * growth), 3 * layer[:, 4:]]
    deviations = np.sqrt(np.maximum(squares - cells[:, :4] ** 2, 0))
    deviations[:, :2] /= sizes
    return np.hstack([*columns, np.log(deviations + 0.03) + 2])


def _mask_agreement(scene: Scene, bits: np.ndarray) -> np.ndarray:
    """How well a candidate matches a detection, lies inside a larger one, or holds smaller ones."""
    detections, areas = scene.detections, scene.graph.areas
    own, theirs = sketch(bits, areas), sketch(pack(detections.logits > -0.7), areas)
    own_sizes, their_sizes = (
        np.bitwise_count(s).sum(axis=1, dtype=np.float32) for s in (own, theirs)
    )
    shared = shared_bits(own, theirs)
    iou = shared / (own_sizes[:, None] + their_sizes - shared)
    loose = iou * iou
    close = loose * loose
    exact = close * close * close
    differs = shared * (1 - iou)
    scores = detections.scores.T
    inside = differs @ scores**2 / own_sizes[:, None]
    holds = differs @ (scores**2 / (their_sizes[:, None] + 1))
    return 3 * np.sqrt(np.hstack([loose @ scores, close @ scores, exact @ scores, inside, holds]))


def _shape(
    scene: Scene, bits: np.ndarray, boxes: np.ndarray, area: np.ndarray, outline: np.ndarray
) -> np.ndarray:
    """Size, place, compactness, elongation, and contact with the image's border."""
    centres = scene.centres.astype(np.float64)  # variances are small differences of these sums
    x, y = centres.T
    squares = scene.spreads + centres**2
    moments = np.column_stack([np.ones_like(x), x, y, squares[:, 0], x * y, squares[:, 1]])
    totals = sums(bits, np.hstack([moments * scene.shares[:, None], scene.graph.border]))
    x, y, xx, xy, yy = central_moments(totals[:, :6])
    xx, yy = np.maximum(xx, 1e-7), np.maximum(yy, 1e-7)
    border = totals[:, 6:] / scene.unit
    perimeter = outline + border.sum(axis=1)
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    return np.column_stack(
        [
            np.log(area) / 2 + 2,
            2 * np.sqrt(area),
            3 * x,
            3 * y,
            np.log(width) + 1,
            np.log(height) + 1,
            2 * area / (width * height),
            np.log(perimeter**2 / area) - 4,
            np.log(perimeter / (width + height)) - 1,
            np.log((xx + yy) / area) + 1,
            np.log(xx / yy) / 2,
            np.abs(xy) / np.sqrt(xx * yy),
            3 * border / perimeter[:, None],
        ]
    )


def _closure(
    scene: Scene, predicted: GraphOutputs, bits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outline's length; the boundaries along it and inside it; its mean edge state."""
    graph, boundaries = scene.graph, predicted.boundaries
    evidence = [boundaries, np.sqrt(boundaries), boundaries < 0.08, scene.edges[:, :2]]
    along = np.column_stack([np.ones_like(graph.lengths), *evidence, predicted.edge_states])
    along *= graph.lengths[:, None] / scene.unit
    outline = outline_sums(graph, bits, along)
    inner = inner_sums(graph, bits, along[:, :3], outline[:, :3])
    length = outline[:, :1] + np.float32(1e-4)
    means, states = np.split(outline[:, 1:] / length, [2 * len(evidence)], axis=1)
    crossing = np.log(inner[:, 1:] / (length + 0.01) + 0.01) + 2
    closure = np.hstack([3 * means, crossing, 4 * inner[:, 1:] / (inner[:, :1] + 0.01)])
    return length[:, 0], closure, states
