"""Guess how well each region fits an object, from its cues and its shape, and order by that."""

from typing import NamedTuple

import numpy as np

from regionmill.regions.bits import sums, unpack
from regionmill.tasks.moments import ellipses
from regionmill.tasks.multicue.candidates import Candidates
from regionmill.tasks.multicue.cues import Cues
from regionmill.tasks.multicue.layer import Layer
from regionmill.tasks.multicue.network import predict
from regionmill.tasks.outlines import inner_sums, outline_sums
from regionmill.tasks.ranking import diverse_order
from regionmill.tasks.recipe import Model, Ranked


class Picks(NamedTuple):
    """The regions that were picked, best first."""

    order: np.ndarray  # their indices in the pool
    scores: np.ndarray
    evidence: np.ndarray  # a row for each, from which its IoU is predicted


def rank(layer: Layer, cues: Cues, pool: Candidates, model: Model, limit: int | None) -> Ranked:
    picks = pick(cues, pool, model, limit)
    predicted_iou = predict(model, "calibration", picks.evidence)
    return Ranked(layer.full_labels, pool.bits[picks.order], picks.scores, predicted_iou)


def pick(cues: Cues, pool: Candidates, model: Model, limit: int | None) -> Picks:
    """Pick up to `limit` regions that score well and differ from one another."""
    guesses = predict(model, "scorer", region_features(cues, pool))
    # The root gives variety more say, as suits a budget of tens.
    order, scores = diverse_order(pool.bits, cues.graph.areas, np.sqrt(guesses), limit)
    # A late pick avoids the best regions, so its guess alone would overstate its IoU.
    picked = guesses[order]
    lag = guesses.max() - picked
    evidence = np.column_stack([np.log(picked + 1e-4), picked, scores, np.sqrt(lag)])
    return Picks(order, scores, evidence)


def region_features(cues: Cues, pool: Candidates) -> np.ndarray:
    """Return a row for each region. Colour and direction are left out, as they tell the class.

    Model files depend on the order of the columns, so a new one goes last.
    """
    inside = unpack(pool.bits, len(cues.graph)).astype(np.float32)
    length, on_outline, within = _edge_means(cues, pool.bits)
    is_seeded = np.full(len(inside), pool.votes[:, 1].any())
    return np.column_stack(
        [
            on_outline[:, :5],
            within[:, :5],
            *_extent(cues, inside, length),
            *_contrast(cues, inside),
            np.log1p(pool.votes),
            is_seeded,
            on_outline[:, 5:],
            within[:, 5:],
            _figure_and_ground(cues, inside),
            np.log(on_outline[:, 4:] + 1e-4),
            *_shape(cues, pool.bits, length),
        ]
    )


def _edge_means(cues: Cues, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each outline's length, and means (regions, 7) along it and on the inner edges.

    The means are of the paper's four features, and then of three of the costs of cutting.
    """
    graph, measured = cues.graph, cues.measured
    colour, texture, symmetry = (
        measured.on_edges[name][:, 0] for name in ("colour", "texture", "symmetry")
    )
    colour_cost, _, gap_cost, symmetry_cost = cues.cut_costs.T
    values = [colour, texture, measured.mean_gaps(), symmetry, gap_cost, colour_cost, symmetry_cost]
    along = np.column_stack([np.ones_like(colour), *values]).astype(np.float32)
    along *= graph.lengths[:, None]
    outline = outline_sums(graph, bits, along)
    inner = inner_sums(graph, bits, along, outline)
    outline_length, inner_length = outline[:, :1], inner[:, :1]
    on_outline = outline[:, 1:] / (outline_length + 1)
    within = inner[:, 1:] / (inner_length + 0.5)
    return outline_length.ravel(), on_outline, within


def _extent(cues: Cues, inside: np.ndarray, outline: np.ndarray) -> list[np.ndarray]:
    """Measure each region's size, and its contact with the image's border."""
    area, border = inside @ cues.graph.areas, inside @ cues.graph.border
    perimeter = outline + border.sum(axis=1)
    return [
        np.log(area / cues.graph.areas.sum()),
        border.sum(axis=1) / perimeter,
        (border > 0).sum(axis=1),
    ]


def _shape(cues: Cues, bits: np.ndarray, outline: np.ndarray) -> list[np.ndarray]:
    """Measure how ragged, how elongated, how solid and how far off centre each region is."""
    moments = sums(bits, cues.measured.moments)
    x, y, long, short, _ = ellipses(moments).T
    image_area, image_x, image_y = cues.measured.moments[:, :3].sum(axis=0)
    return [
        np.log1p(outline / (long + short)),
        np.log(long / short),
        moments[:, 0] / (np.pi * long * short),
        np.hypot(x * image_area / image_x - 1, y * image_area / image_y - 1),
    ]


def _contrast(cues: Cues, inside: np.ndarray) -> list[np.ndarray]:
    """Measure the colours' likeness to the rest of the image and to its rim, and their variety."""
    graph, colours = cues.graph, cues.measured.colours
    counts = colours * graph.areas[:, None]
    areas = (inside @ graph.areas)[:, None]
    own = inside @ counts
    rest = np.maximum(counts.sum(axis=0) - own, 0) / (graph.areas.sum() - areas + 1)
    rim = graph.border.sum(axis=1) @ colours / graph.border.sum()
    own /= areas
    return [part.sum(axis=1) for part in (np.minimum(own, rest), np.minimum(own, rim), own**0.5)]


def _figure_and_ground(cues: Cues, inside: np.ndarray) -> np.ndarray:
    """Measure each region's precision and recall of the figure that the rim and the parts see."""
    areas = cues.graph.areas
    masses = np.column_stack([1 - cues.ground, cues.figure]).astype(np.float32) * areas[:, None]
    own = inside @ masses
    return np.hstack([own / (inside @ areas)[:, None], own / (masses.sum(axis=0) + 1)])
