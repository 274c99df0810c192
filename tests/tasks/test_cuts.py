from itertools import product

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, maximum_flow

from regionmill.regions.bits import unpack
from regionmill.tasks.adjacency import adjacency
from regionmill.tasks.cuts import components, min_cuts
from tests.tasks.graphs import random_graph, random_labels


def brute_force(edges, weights, unary, scale):
    """The smallest of the best labellings."""
    figures = np.array(sorted(product([False, True], repeat=len(unary)), key=sum))
    held = np.isinf(unary)
    figures = figures[(figures[:, held] == (unary[held] < 0)).all(axis=1)]
    cut = figures[:, edges[:, 0]] != figures[:, edges[:, 1]]
    return figures[(figures[:, ~held] @ unary[~held] + scale * (cut @ weights)).argmin()]


@pytest.mark.parametrize("whole", [False, True], ids=["real", "whole numbers, which tie"])
@pytest.mark.parametrize("count", [1, 2, 6, 9])
def test_cuts_equal_brute_force(count, whole):
    rng = np.random.default_rng(count)
    edges = random_graph(rng, count).edges
    weights, unaries = 2 * rng.random(len(edges)), rng.normal(0, 3, (60, count))
    if whole:
        weights, unaries = weights.round(), unaries.round()
    unaries[rng.random(unaries.shape) < 0.08] = np.inf
    unaries[rng.random(unaries.shape) < 0.08] = -np.inf
    scales = rng.choice([0, 0.5, 1, 4], 60)
    expected = [brute_force(edges, weights, *row) for row in zip(unaries, scales, strict=True)]
    assert np.array_equal(min_cuts(edges, weights, unaries, scales), expected)


@pytest.mark.parametrize("strength", [3, 30, 300])
def test_cuts_of_a_large_graph_cost_what_scipys_maximum_flow_carries(strength):
    rng = np.random.default_rng(strength)
    edges = adjacency(random_labels(rng, 600, (50, 50)))[0].edges
    weights, unaries = rng.integers(strength, size=len(edges)), rng.integers(-50, 51, (5, 600))
    nodes, source, sink = np.arange(600), np.full(600, 600), np.full(600, 601)
    ends = np.hstack([edges.T, edges.T[::-1], [source, nodes], [nodes, sink]]).astype(np.int32)
    for unary, figure in zip(unaries, min_cuts(edges, weights, unaries), strict=True):
        gains, costs = np.maximum(-unary, 0), np.maximum(unary, 0)
        capacities = np.concatenate([weights, weights, gains, costs]).astype(np.int32)
        flow = maximum_flow(coo_array((capacities, ends), shape=(602, 602)).tocsr(), 600, 601)
        cut = figure[edges[:, 0]] != figure[edges[:, 1]]
        assert figure @ unary + cut @ weights == flow.flow_value - gains.sum()


def test_a_cut_does_not_depend_on_those_solved_with_it():
    rng = np.random.default_rng(0)
    edges = random_graph(rng, 120).edges
    weights, unaries = rng.random(len(edges)), rng.normal(0, 1, (400, 120))  # several batches
    alone = [min_cuts(edges, weights, unary[None])[0] for unary in unaries]
    assert np.array_equal(min_cuts(edges, weights, unaries), alone)
    assert min_cuts(edges, weights, unaries[:0]).shape == (0, 120)


def test_components_equal_scipy():
    rng = np.random.default_rng(0)
    edges = random_graph(rng, 30).edges
    figures = rng.random((40, 30)) < np.linspace(0, 1, 40)[:, None]
    expected = []
    for row, figure in enumerate(figures):
        inner = edges[figure[edges].all(axis=1)]
        _, pieces = connected_components(coo_array((np.ones(len(inner)), inner.T), shape=(30, 30)))
        expected += [(row, (pieces == piece).tolist()) for piece in set(pieces[figure])]

    bits, rows = components(edges, figures)

    assert sorted(zip(rows, unpack(bits, 30).tolist(), strict=True)) == sorted(expected)
