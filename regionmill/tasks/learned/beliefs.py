"""The graph network's opinion of each superpixel and each boundary."""

from typing import NamedTuple

import numpy as np

from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.recipe import Model


class Beliefs(NamedTuple):
    boundaries: np.ndarray  # (e, 2): probability that an edge bounds any region, and an object
    figure: np.ndarray  # (n,): probability that a node is part of an object
    states: np.ndarray  # (n, width)
    edge_states: np.ndarray  # (e, width)


def graph_inputs(scene: Scene) -> tuple[np.ndarray, ...]:
    looks = np.concatenate(scene.looks[1:], axis=1)  # colour words would only be learned by heart
    edges, ends = scene.edges, scene.graph.edges.astype(np.int64)
    if not len(ends):  # a flat picture: the padding in `via` needs an edge to point at
        edges, ends = np.zeros((1, edges.shape[1]), np.float32), np.zeros((1, 2), np.int64)
    return (
        scene.nodes, looks, edges, ends,
        scene.neighbours, scene.via, scene.contact, scene.groups, scene.shares,
    )  # fmt: skip


def believe(scene: Scene, model: Model) -> Beliefs:
    boundaries, figure, states, edge_states = run_network(model, "graph", *graph_inputs(scene))
    count = len(scene.edges)
    return Beliefs(boundaries[:count], figure, states, edge_states[:count])
