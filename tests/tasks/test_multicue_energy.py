"""The energy and its parametric minima, against brute force and the paper's equations."""

from dataclasses import replace
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import pytest

from regionmill.models import load_model
from regionmill.regions.bits import unpack
from regionmill.tasks.adjacency import adjacency
from regionmill.tasks.cuts import min_cuts
from regionmill.tasks.multicue.candidates import candidates
from regionmill.tasks.multicue.cues import SHARPNESS, calibrate
from regionmill.tasks.multicue.energy import TERMS, pairwise_terms, unary_terms
from regionmill.tasks.multicue.layer import superpixels
from regionmill.tasks.multicue.parametric import breakpoints
from regionmill.tasks.multicue.recipe import measure
from regionmill.tasks.recipe import directly
from tests.helpers import scene
from tests.tasks.graphs import random_graph


def random_energy(seed, count, rows=3):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, count)
    weights = (rng.random(len(graph.edges), np.float32) ** 3).astype(float)
    return graph.edges, weights, rng.normal(size=(rows, count)), graph.areas.astype(float)


@pytest.mark.parametrize("seed", range(20))
def test_breakpoints_give_the_least_energy_at_every_lambda(seed):
    count = 2 + seed % 9
    edges, weights, unaries, areas = random_energy(seed, count)
    every = np.array([*product([False, True], repeat=count)])
    cuts = (every[:, edges[:, 0]] != every[:, edges[:, 1]]) @ weights
    for unary, lambdas in zip(unaries, breakpoints(edges, weights, unaries, areas), strict=True):
        # A hair's breadth on both sides of each breakpoint: no grid of values would pass.
        for value in np.concatenate([lambdas - 1e-9, lambdas + 1e-9, [-1e3, 1e3]]):
            best = every[np.argmin(every @ (unary - value * areas) + cuts)]
            assert np.array_equal(lambdas < value, best)


def test_breakpoints_of_a_large_graph_agree_with_single_cuts():
    edges, weights, unaries, areas = random_energy(0, 250, rows=1)
    [lambdas] = breakpoints(edges, 8 * weights, unaries, areas)
    levels = np.unique(lambdas)
    between = (levels[:-1] + levels[1:])[:, None] / 2
    assert len(between) > 10
    figures = min_cuts(edges, 8 * weights, unaries - between * areas)
    assert np.array_equal(figures, lambdas < between)


def test_nodes_that_tie_enter_together():
    edges = np.array([[0, 1], [1, 2]], np.int32)
    lambdas = breakpoints(edges, np.zeros(2), np.array([[1.0, 2, -1]]), np.array([1.0, 2, 1]))
    assert lambdas.tolist() == [[1, 1, -1]]


@pytest.mark.parametrize("seed", range(3))
def test_skipping_leaves_out_only_solutions_close_to_one_that_stays(seed):
    energy = random_energy(seed, 150, rows=1)
    [exact], [rough], areas = breakpoints(*energy), breakpoints(*energy, skip=0.05), energy[-1]
    every, kept = ([row <= value for value in np.unique(row)] for row in (exact, rough))
    assert len(kept) < len(every)
    assert {y.tobytes() for y in kept} <= {y.tobytes() for y in every}
    for low, high in pairwise([0, *(areas @ y for y in kept)]):
        assert high - low < 0.05 * high or not any(low < areas @ y < high for y in every)


def test_closure_is_the_gap_along_the_outline_and_the_image_border():
    rng = np.random.default_rng(0)
    layer = superpixels(scene(size=(40, 50))[0])
    graph, gaps = layer.graph, rng.random(len(layer.cracks.edges)) ** 0.1
    model = load_model("multicue")
    cues = calibrate(replace(measure(layer, model, directly), gaps=gaps), model)
    figure = rng.random(len(graph)) < 0.5
    mask = figure[layer.labels]
    sides = mask.ravel()[layer.cracks.pixels]
    border = sum(side.sum() for side in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
    # Equations 3 and 4: each superpixel's whole boundary, less twice what two of them share.
    wanted = (sides.sum(axis=1) - 2 * sides.all(axis=1)) @ gaps**SHARPNESS + border
    cut = figure[graph.edges[:, 0]] != figure[graph.edges[:, 1]]
    terms = cut @ pairwise_terms(cues) + figure @ unary_terms(cues)
    assert terms[TERMS.index("gap")] == pytest.approx(wanted / mask.size**0.5, rel=1e-4)


def test_candidates_are_the_connected_pieces_of_solutions_and_of_steps():
    graph, _ = adjacency(np.arange(4, dtype=np.int32)[None])
    pool = candidates(SimpleNamespace(graph=graph), np.array([[0.1, 0.3, 0.3, 0.1]]))
    found = {
        "".join(map(str, np.flatnonzero(row))): votes.tolist()
        for row, votes in zip(unpack(pool.bits, 4), pool.votes, strict=True)
    }
    assert found == {"0": [1, 0, 1, 0], "3": [1, 0, 1, 0], "0123": [1, 0, 0, 0], "12": [0, 0, 1, 0]}
