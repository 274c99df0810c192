from collections import Counter

import numpy as np
import pytest

from regionmill.tasks.adjacency import adjacency, histograms, neighbour_lists, pool
from tests.tasks.graphs import random_graph, random_labels


def edge_lengths(graph):
    return dict(zip(map(tuple, graph.edges.tolist()), graph.lengths.tolist(), strict=True))


@pytest.mark.parametrize(
    ("size", "count"), [((14, 19), 25), ((14, 19), 1), ((1, 9), 4), ((9, 1), 4), ((1, 1), 1)]
)
def test_graph_equals_a_count_over_pixel_pairs(size, count):
    labels = random_labels(np.random.default_rng(0), count, size)
    flat, places = labels.ravel(), np.arange(labels.size).reshape(size)
    pairs = [
        *zip(places[:, :-1].flat, places[:, 1:].flat, strict=True),
        *zip(places[:-1].flat, places[1:].flat, strict=True),
    ]
    apart = [(a, b) for a, b in pairs if flat[a] != flat[b]]

    graph, cracks = adjacency(labels)

    assert edge_lengths(graph) == Counter(tuple(sorted(flat[[a, b]])) for a, b in apart)
    assert len(graph.edges) == len(edge_lengths(graph))
    assert graph.areas.tolist() == np.bincount(flat).tolist()
    for side, line in enumerate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]):
        assert graph.border[:, side].tolist() == [(line == node).sum() for node in range(count)]
    assert sorted(map(tuple, cracks.pixels.tolist())) == sorted(apart)
    assert np.array_equal(np.sort(flat[cracks.pixels]), graph.edges[cracks.edges])


@pytest.mark.parametrize("groups", [1, 2, 7])
def test_coarsening_equals_the_graph_of_the_coarse_map(groups):
    rng = np.random.default_rng(groups)
    labels = random_labels(rng, 30)
    group_of = rng.permutation(np.arange(30, dtype=np.int32) % groups)
    fine, expected = adjacency(labels)[0], adjacency(group_of[labels])[0]

    coarse, homes = fine.coarsened(group_of)

    assert edge_lengths(coarse) == edge_lengths(expected)
    assert np.array_equal(coarse.areas, expected.areas)
    assert np.array_equal(coarse.border, expected.border)
    ends = np.sort(group_of[fine.edges])
    assert np.array_equal(homes < 0, ends[:, 0] == ends[:, 1])
    assert np.array_equal(coarse.edges[homes[homes >= 0]], ends[homes >= 0])


def test_pooling_leaves_out_group_minus_one():
    groups = np.array([1, -1, 1, 0])
    assert pool(groups, np.array([1, 2, 4, 8]), 3).tolist() == [8, 5, 0]
    assert pool(groups, np.arange(8).reshape(4, 2), 2).tolist() == [[6, 7], [4, 6]]


def test_histograms_count_words_by_label():
    rng = np.random.default_rng(0)
    labels = random_labels(rng, 9)
    words = rng.integers(5, size=labels.shape, dtype=np.uint16)
    expected = [np.bincount(words[labels == node], minlength=5) for node in range(9)]
    assert np.array_equal(histograms(labels, words, 9, 5), expected)


def test_neighbour_lists_hold_each_edge_from_both_ends():
    edges = random_graph(np.random.default_rng(0), 20).edges
    starts, nodes, via = neighbour_lists(edges, 20)
    listed = [(i, nodes[s], via[s]) for i in range(20) for s in range(starts[i], starts[i + 1])]
    expected = [(*ends, e) for e, (a, b) in enumerate(edges) for ends in ((a, b), (b, a))]
    assert sorted(listed) == sorted(expected)
