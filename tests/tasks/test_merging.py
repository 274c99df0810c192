from itertools import combinations

import numpy as np
import pytest

from regionmill.regions.bits import unpack
from regionmill.tasks.merging import SMALL_FIRST, chi_squared, merge
from tests.tasks.graphs import random_graph


def naive_merge(graph, boundaries, histograms, size_weight=0, size_power=0, small=0):
    """Work out every pair's cost afresh at every step."""
    shares = graph.areas / graph.areas.sum(dtype=float)

    def cost(pair):
        first, second = (np.isin(graph.edges, region) for region in pair)
        between = first.any(axis=1) & second.any(axis=1)
        if not between.any():
            return np.inf
        a, b = (np.average(histograms[region], axis=0, weights=shares[region]) for region in pair)
        distance = ((a - b) ** 2 / (a + b)).sum() / 2
        distance += np.average(boundaries[between], weights=graph.lengths[between])
        smaller, larger = sorted(shares[region].sum() for region in pair)
        total = distance * smaller**size_power + size_weight * (smaller + larger)
        return total - SMALL_FIRST * (smaller < small)

    regions = [[node] for node in range(len(graph))]
    while len(regions) > 1:
        pair = min(combinations(regions, 2), key=cost)
        regions = [region for region in regions if region not in pair] + [sorted(pair[0] + pair[1])]
        yield regions[-1], cost(pair)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"size_weight": 1, "small": 0.05}, {"size_power": 0.5}])
def test_merging_equals_a_naive_oracle(seed, options):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, 14)
    boundaries, histograms = rng.random(len(graph.edges)), rng.dirichlet(np.ones(6), 14)
    regions, costs = zip(*naive_merge(graph, boundaries, histograms, **options), strict=True)

    hierarchy = merge(graph, boundaries=boundaries, histograms=histograms, **options)

    found = [np.flatnonzero(row).tolist() for row in unpack(hierarchy.bits(), 14)]
    assert found == [[node] for node in range(14)] + list(regions)
    assert hierarchy.costs == pytest.approx(costs, abs=1e-5)


@pytest.mark.parametrize("count", [1, 5, 20, 99])
def test_a_level_is_a_partition_into_regions_of_the_tree(count):
    rng = np.random.default_rng(0)
    graph = random_graph(rng, 20)
    hierarchy = merge(graph, boundaries=rng.random(len(graph.edges)))
    groups, regions = hierarchy.level(count)
    assert len(regions) == min(count, 20)
    assert regions.max() == 39 - len(regions)
    members = unpack(hierarchy.bits(), 20)[regions]
    assert np.array_equal(members, groups == np.arange(len(regions))[:, None])


def test_one_node_is_its_own_tree():
    assert merge(random_graph(np.random.default_rng(0), 1)).bits().tolist() == [[1]]


def test_chi_squared_runs_from_zero_to_one():
    first, second = np.array([[0.5, 0.5, 0, 0], [0, 0, 1, 0]], np.float32)
    assert chi_squared(first, first) == 0
    assert chi_squared(first, second) == pytest.approx(1)
