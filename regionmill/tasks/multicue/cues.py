"""From what each cue measures to probabilities, on one scale for all."""

from dataclasses import dataclass

import numpy as np

from regionmill.tasks.adjacency import Adjacency, pool
from regionmill.tasks.moments import position_moments
from regionmill.tasks.multicue.appearance import Histograms, rim_features
from regionmill.tasks.multicue.layer import Layer
from regionmill.tasks.multicue.network import is_fitted, predict
from regionmill.tasks.multicue.symmetry import Parts, edge_features, node_features
from regionmill.tasks.recipe import Model

# The probability that two neighbours belong together is raised to this power. An object's outline
# is longer than a short cut through it, so it wins only if each of its pixels costs far less.
SHARPNESS = 12


@dataclass(frozen=True)
class Measurements:
    """What the cues measure on a graph of n superpixels and e edges.

    on_edges: (e, ...) features under "colour", "texture" and "symmetry". The first column of each
        is the paper's own feature, from 0 to 1.
    on_nodes: (n, ...) features under "rim" and "parts".
    gaps: (cracks,) the gap at each crack. crack_edges: (cracks,) the edge that it is part of.
    colours: (n, bins) the superpixels' colour histograms. moments: (n, 6) `position_moments`.
    """

    graph: Adjacency
    on_edges: dict[str, np.ndarray]
    on_nodes: dict[str, np.ndarray]
    gaps: np.ndarray
    crack_edges: np.ndarray
    colours: np.ndarray
    moments: np.ndarray

    def mean_gaps(self, power: float = 1) -> np.ndarray:
        """Return (e,): the mean along each edge of the gap to this power."""
        totals = pool(self.crack_edges, self.gaps**power, len(self.graph.edges))
        return totals / self.graph.lengths


@dataclass(frozen=True)
class Cues:
    """The cues as the energy takes them.

    cut_costs: (e, 4), what it costs to cut a unit of each edge's length, by colour, texture, gap
        and symmetry.
    ground: (n,), the probability that a superpixel is ground, by its likeness to the image's rim.
    figure: (n,), the probability that it is figure, by the symmetric parts.
    """

    measured: Measurements
    cut_costs: np.ndarray
    ground: np.ndarray
    figure: np.ndarray

    @property
    def graph(self) -> Adjacency:
        return self.measured.graph

    @property
    def areas(self) -> np.ndarray:
        """The superpixels' shares of the image."""
        return self.graph.areas / self.graph.areas.sum(dtype=float)


def measurements(
    layer: Layer, histograms: Histograms, gaps: np.ndarray, parts: list[Parts]
) -> Measurements:
    graph = layer.graph
    colour, texture = np.hsplit(histograms.similarities(graph.edges), 2)
    on_edges = {"colour": colour, "texture": texture, "symmetry": edge_features(graph, parts)}
    on_nodes = {
        "rim": rim_features(graph, histograms),
        "parts": node_features(graph, parts, histograms.colour),
    }
    moments = position_moments(layer.labels, len(graph))
    return Measurements(
        graph, on_edges, on_nodes, gaps, layer.cracks.edges, histograms.colour, moments
    )


def calibrate(measured: Measurements, model: Model, sharpness: float = SHARPNESS) -> Cues:
    """Give each cue's measurements to its own logistic model. The gap is a probability already.

    A model file of release 0.1 has no such models, and takes the paper's features as they are.
    """

    def probability(name: str, features: np.ndarray) -> np.ndarray:
        return predict(model, name, features) if is_fitted(model, name) else features[:, 0]

    colour = probability("colour", measured.on_edges["colour"]) ** sharpness
    texture = probability("texture", measured.on_edges["texture"]) ** sharpness
    symmetry = probability("symmetry", measured.on_edges["symmetry"]) ** sharpness
    cut_costs = np.column_stack([colour, texture, measured.mean_gaps(sharpness), symmetry])
    ground = probability("rim", measured.on_nodes["rim"])
    figure = probability("parts", measured.on_nodes["parts"])
    return Cues(measured, cut_costs, ground, figure)
