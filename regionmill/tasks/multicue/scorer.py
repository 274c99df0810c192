"""Predict each region's IoU with an object from its cues and its extent, and order by that."""

import numpy as np

from regionmill.regions.bits import unpack
from regionmill.tasks.multicue.candidates import Candidates
from regionmill.tasks.multicue.energy import CUES, Cues
from regionmill.tasks.multicue.layer import Layer
from regionmill.tasks.multicue.network import predict
from regionmill.tasks.outlines import outline_sums
from regionmill.tasks.ranking import diverse_order
from regionmill.tasks.recipe import Model, Ranked


def rank(layer: Layer, cues: Cues, pool: Candidates, model: Model, limit: int | None) -> Ranked:
    order, scores, evidence = pick(cues, pool, model, limit)
    return Ranked(layer.labels, pool.bits[order], scores, predict(model, "calibration", evidence))


def pick(
    cues: Cues, pool: Candidates, model: Model, limit: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order, its scores, and a row for each pick from which to predict its IoU.

    The scorer's own guess is too high for a pick: picks avoid the best region, and the scorer
    learns from crowded views.
    """
    guesses = predict(model, "scorer", region_features(cues, pool))
    # The root gives variety more say, as suits a budget of tens.
    order, scores = diverse_order(pool.bits, cues.graph.areas, np.sqrt(guesses), limit)
    guesses, gap = guesses[order], guesses.max() - guesses[order]
    return order, scores, np.column_stack([np.log(guesses + 1e-4), guesses, scores, np.sqrt(gap)])


def region_features(cues: Cues, pool: Candidates) -> np.ndarray:
    """A row for each region. Its colour, place and shape are left out, as they tell the class."""
    inside = unpack(pool.bits, len(cues.graph)).astype(np.float32)
    outline, means = _cue_means(cues, pool.bits, inside)
    extent, contrast = _extent(cues, inside, outline), _contrast(cues, inside)
    seeded = np.full(len(inside), pool.votes[:, 1].any())
    return np.column_stack([means, *extent, *contrast, np.log1p(pool.votes), seeded])


def _cue_means(cues: Cues, bits: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each outline's length, and the cues' means along it and over the edges within it."""
    graph = cues.graph
    along = np.column_stack(
        [np.ones(len(graph.edges)), cues.plain, cues.inner[:, CUES.index("gap")]]
    )
    along = (along * graph.lengths[:, None]).astype(np.float32)
    around = np.zeros((len(graph), along.shape[1]), np.float32)
    np.add.at(around, graph.edges, along[:, None])
    outline = outline_sums(graph, bits, along)
    interior = np.maximum(inside @ around - outline, 0)
    means = [part[:, 1:] / (part[:, :1] + 1) for part in (outline, interior)]
    return outline[:, 0], np.hstack(means)


def _extent(cues: Cues, inside: np.ndarray, outline: np.ndarray) -> list[np.ndarray]:
    area, border = inside @ cues.graph.areas, inside @ cues.graph.border
    perimeter = outline + border.sum(axis=1)
    return [
        np.log(area / cues.graph.areas.sum()),
        border.sum(axis=1) / perimeter,
        (border > 0).sum(axis=1),
    ]


def _contrast(cues: Cues, inside: np.ndarray) -> list[np.ndarray]:
    """The colours' likeness to the rest of the image and to its rim, and their variety."""
    graph = cues.graph
    counts, areas = cues.colours * graph.areas[:, None], (inside @ graph.areas)[:, None]
    own = inside @ counts
    rest = np.maximum(counts.sum(axis=0) - own, 0) / (graph.areas.sum() - areas + 1)
    rim = graph.border.sum(axis=1) @ cues.colours / graph.border.sum()
    own /= areas
    return [part.sum(axis=1) for part in (np.minimum(own, rest), np.minimum(own, rim), own**0.5)]
