"""The graph network: which edges bound a region, and which superpixels belong to an object."""

from typing import NamedTuple

import numpy as np

from regionmill.tasks.learned.detections import evidence
from regionmill.tasks.learned.features import Scene
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.recipe import Model


class GraphOutputs(NamedTuple):
    """The graph network's outputs for n nodes and e edges."""

    boundaries: np.ndarray  # (e, 2): the probability that an edge bounds any region, and an object
    figure: np.ndarray  # (n,): the probability that a node is part of an object
    states: np.ndarray  # (n, width)
    edge_states: np.ndarray  # (e, width)


def graph_inputs(scene: Scene) -> dict[str, np.ndarray]:
    """Return the graph network's inputs. `Scene` gives their shapes."""
    edges, ends = scene.edges, scene.graph.edges
    if not len(ends):  # a flat picture: the padding in `via` needs an edge to point at
        edges, ends = np.zeros((1, edges.shape[1]), np.float32), np.zeros((1, 2), np.int32)
    node_evidence, edge_evidence = evidence(scene.detections, ends)
    return {
        "nodes": scene.nodes,
        # The colour histograms are left out, since the network would only learn them by heart.
        "descriptors": np.hstack(scene.descriptors[1:]),
        "edges": edges,
        "ends": ends.astype(np.int64),
        "neighbours": scene.neighbours,
        "via": scene.via,
        "contact": scene.contact,
        "groups": scene.groups,
        "shares": scene.shares,
        "node_evidence": np.hstack([scene.cells, 3 * node_evidence]),
        "edge_evidence": 3 * edge_evidence,
    }


def graph_network(scene: Scene, model: Model) -> GraphOutputs:
    boundaries, figure, states, edge_states = run_network(model, "graph", graph_inputs(scene))
    count = len(scene.edges)
    return GraphOutputs(boundaries[:count], figure, states, edge_states[:count])
