"""What the score network is told about each candidate region.

The constants only bring each measurement to about unit size.
"""

from typing import NamedTuple

import numpy as np

from regionmill.regions.bits import bounds, pack, sums
from regionmill.tasks.learned.boundaries import GraphOutputs
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.cells import LAYERS
from regionmill.tasks.learned.features import CELL_BOX, CELL_CENTRE, CELL_SCORES, CELL_SIZE, Scene
from regionmill.tasks.learned.search import Candidates
from regionmill.tasks.moments import central_moments
from regionmill.tasks.outlines import inner_sums, outline_sums
from regionmill.tasks.ranking import shared_bits, sketch


class Interior(NamedTuple):
    """For each of c candidates, its share of the image and means over its pixels."""

    share: np.ndarray  # (c,)
    figure: np.ndarray  # (c, 1): of `GraphOutputs.figure`
    cells: np.ndarray  # of `Scene.cells`
    box_squares: np.ndarray  # (c, 4): of the squares of the whole's box there
    states: np.ndarray  # of `GraphOutputs.states`


class Outline(NamedTuple):
    """For each of c candidates, what lies along its outline."""

    length: np.ndarray  # (c,), in the scene's units
    closure: np.ndarray  # (c, features): the boundaries along it, against those inside it
    states: np.ndarray  # the mean of `GraphOutputs.edge_states`


def score_inputs(
    scene: Scene, predicted: GraphOutputs, candidates: Candidates, budget: Budget
) -> dict[str, np.ndarray]:
    """Return the score network's inputs, each with a row for every candidate."""
    bits = candidates.bits
    if not budget.outline_states:
        predicted = predicted._replace(edge_states=predicted.edge_states[:, :0])
    interior = _interior(scene, predicted, bits)
    outline = _outline(scene, predicted, bits)
    boxes = bounds(bits, scene.boxes) / scene.unit
    shape = _shape(scene, bits, boxes, interior.share, outline.length)
    agreement = [
        np.log1p(candidates.votes),
        _box_agreement(scene, boxes, interior),
        _mask_agreement(scene, bits),
    ]
    return {
        "measurements": np.hstack([shape, outline.closure, 2 * interior.figure], dtype=np.float32),
        "states": np.hstack([interior.states, outline.states], dtype=np.float32),
        "agreement": np.hstack(agreement, dtype=np.float32),
    }


def _interior(scene: Scene, predicted: GraphOutputs, bits: np.ndarray) -> Interior:
    # One wide table is summed much sooner than several narrow ones.
    box_squares = scene.cells[:, CELL_BOX] ** 2
    tables = [predicted.figure[:, None], scene.cells, box_squares, predicted.states]
    per_node = np.column_stack([np.ones_like(scene.shares), *tables])
    totals = sums(bits, per_node * scene.shares[:, None])
    share = totals[:, 0]
    means = totals[:, 1:] / share[:, None]
    ends = np.cumsum([table.shape[1] for table in tables[:-1]])
    return Interior(share, *np.split(means, ends, axis=1))


def _outline(scene: Scene, predicted: GraphOutputs, bits: np.ndarray) -> Outline:
    graph, boundaries = scene.graph, predicted.boundaries
    contours = scene.edges[:, :2]
    # Each of these has two columns: for any region's outline, and for an object's.
    evidence = [boundaries, np.sqrt(boundaries), boundaries < 0.08, contours]
    per_edge = np.column_stack([np.ones_like(graph.lengths), *evidence, predicted.edge_states])
    per_edge *= graph.lengths[:, None] / scene.unit
    totals = outline_sums(graph, bits, per_edge)
    length = totals[:, :1] + np.float32(1e-4)
    mean_evidence, states = np.split(totals[:, 1:] / length, [2 * len(evidence)], axis=1)

    inner = inner_sums(graph, bits, per_edge[:, :3], totals[:, :3])
    inner_length, inner_boundaries = inner[:, :1], inner[:, 1:]
    closure = [
        3 * mean_evidence,
        np.log(inner_boundaries / (length + 0.01) + 0.01) + 2,
        4 * inner_boundaries / (inner_length + 0.01),
    ]
    return Outline(length[:, 0], np.hstack(closure), states)


def _box_agreement(scene: Scene, boxes: np.ndarray, interior: Interior) -> np.ndarray:
    """How a candidate's box compares with those predicted inside it, and how much those vary."""
    image_centre = np.array(scene.labels.shape[::-1]) / 2 / scene.unit
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 - image_centre
    sizes = boxes[:, 2:] - boxes[:, :2]
    columns = []
    for layer in np.split(interior.cells, LAYERS, axis=1):
        shift = np.abs(layer[:, CELL_CENTRE] - centres) / sizes
        growth = layer[:, CELL_SIZE] - np.log(sizes)
        columns += [np.log(shift + 0.03) + 2, np.tanh(2 * growth), 3 * layer[:, CELL_SCORES]]
    deviations = np.sqrt(np.maximum(interior.box_squares - interior.cells[:, CELL_BOX] ** 2, 0))
    deviations[:, CELL_CENTRE] /= sizes
    return np.hstack([*columns, np.log(deviations + 0.03) + 2])


def _mask_agreement(scene: Scene, bits: np.ndarray) -> np.ndarray:
    """How well a candidate matches a detection, lies inside a larger one, or holds smaller ones."""
    detections, areas = scene.detections, scene.graph.areas
    own = sketch(bits, areas)
    theirs = sketch(pack(detections.logits > -0.7), areas)
    own_sizes = np.bitwise_count(own).sum(axis=1, dtype=np.float32)
    their_sizes = np.bitwise_count(theirs).sum(axis=1, dtype=np.float32)
    shared = shared_bits(own, theirs)  # (candidates, detections)
    iou = shared / (own_sizes[:, None] + their_sizes - shared)
    # The higher the power of the IoU, the more a sum over detections is that of the best match.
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
    moment_totals, border = np.split(totals, [moments.shape[1]], axis=1)
    x, y, xx, xy, yy = central_moments(moment_totals)
    xx, yy = np.maximum(xx, 1e-7), np.maximum(yy, 1e-7)
    border = border / scene.unit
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
