import numpy as np
import pytest

from regionmill.regions.bits import pack
from regionmill.tasks.ranking import diverse_order


def greedy(members, areas, scores):
    shared = (members * areas) @ members.T
    iou = shared / (shared.diagonal()[:, None] + shared.diagonal() - shared)
    picks, values = [], []
    while len(picks) < len(scores):
        value = scores * (1 - iou[:, picks].max(axis=1, initial=0) ** 2)
        value[picks] = -1
        picks.append(value.argmax())
        values.append(value.max())
    return picks, values


def problem(seed, nodes):
    rng = np.random.default_rng(seed)
    members = rng.random((60, nodes)) < rng.random((60, 1))
    members[np.arange(60), rng.integers(nodes, size=60)] = True
    return np.unique(members, axis=0), rng


@pytest.mark.parametrize("nodes", [1, 7, 64, 128, 300, 2500])
def test_equal_superpixels_give_the_exact_greedy_order(nodes):
    members, rng = problem(nodes, nodes)
    scores = rng.random(len(members))
    picks, values = diverse_order(pack(members), np.ones(nodes), scores)
    expected_picks, expected_values = greedy(members, np.ones(nodes), scores)
    assert picks.tolist() == expected_picks
    assert values == pytest.approx(expected_values, abs=1e-5)


def test_overlap_is_by_area_not_by_count():
    members = np.array([[1, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 1]], bool)
    picks, _ = diverse_order(pack(members), np.array([1000, 1, 1, 50]), np.array([0.9, 0.8, 0.3]))
    assert picks.tolist() == [0, 2, 1]


def test_a_limit_gives_a_prefix():
    members, rng = problem(0, 200)
    arguments = pack(members), rng.integers(1, 500, 200), rng.random(len(members)).round(1)
    picks, values = diverse_order(*arguments)
    assert (np.diff(values) <= 0).all()
    for limit in (1, 17, 1000):
        assert diverse_order(*arguments, limit)[0].tolist() == picks[:limit].tolist()
