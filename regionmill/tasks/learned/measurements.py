"""What the score network is told about each candidate region.

The constants only bring each measurement to about unit size.
"""

import numpy as np

from regionmill.regions.bits import bounds, sums
from regionmill.tasks.adjacency import pool
from regionmill.tasks.learned.beliefs import Beliefs
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.outlines import outline_sums


def score_inputs(scene: Scene, beliefs: Beliefs, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate: measurements, and the mean states of its nodes and of its outline."""
    per_node = np.column_stack([np.ones_like(scene.shares), beliefs.figure, beliefs.states])
    area, figure, states = np.split(sums(bits, per_node * scene.shares[:, None]), [1, 2], axis=1)
    outline, closure, outline_states = _closure(scene, beliefs, bits)
    shape = _shape(scene, bits, area[:, 0], outline)
    measurements = np.hstack([shape, closure, 2 * figure / area], dtype=np.float32)
    return measurements, np.hstack([states / area, outline_states], dtype=np.float32)


def _shape(scene: Scene, bits: np.ndarray, area: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Size, place, compactness, elongation, and contact with the image's border."""
    centres = scene.centres.astype(np.float64)  # variances are small differences of these sums
    moments = np.column_stack([centres, scene.spreads + centres**2, centres.prod(axis=1)])
    totals = sums(bits, np.hstack([moments * scene.shares[:, None], scene.graph.border]))
    x, y, xx, yy, xy = totals[:, :5].T / area
    xx, yy, xy = np.maximum(xx - x * x, 1e-7), np.maximum(yy - y * y, 1e-7), xy - x * y
    border = totals[:, 5:] / scene.unit
    perimeter = outline + border.sum(axis=1)
    boxes = bounds(bits, scene.boxes) / scene.unit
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
    scene: Scene, beliefs: Beliefs, bits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outline's length; the boundaries along it and inside it; its mean edge state."""
    graph, boundaries = scene.graph, beliefs.boundaries
    evidence = [boundaries, np.sqrt(boundaries), boundaries < 0.08, scene.edges[:, :2]]
    along = np.column_stack([np.ones_like(graph.lengths), *evidence, beliefs.edge_states])
    along *= graph.lengths[:, None] / scene.unit
    outline = outline_sums(graph, bits, along)
    # Summed over its nodes, a region's inner edges count twice and its outline once.
    around = np.add(*(pool(ends, along[:, :3], len(graph)) for ends in graph.edges.T))
    inner = np.maximum(sums(bits, around) - outline[:, :3], 0) / 2
    length = outline[:, :1] + np.float32(1e-4)
    means, states = np.split(outline[:, 1:] / length, [2 * len(evidence)], axis=1)
    crossing = np.log(inner[:, 1:] / (length + 0.01) + 0.01) + 2
    closure = np.hstack([3 * means, crossing, 4 * inner[:, 1:] / (inner[:, :1] + 0.01)])
    return length[:, 0], closure, states
