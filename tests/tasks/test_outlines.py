import numpy as np
import pytest

from regionmill.regions.bits import pack
from regionmill.tasks.adjacency import adjacency
from regionmill.tasks.outlines import inner_sums, outline_sums


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (8, 8), (13, 29)])
def test_sums_match_the_cut_edges_and_the_inner_ones(shape):
    rng = np.random.default_rng(0)
    graph, _ = adjacency(rng.permutation(np.prod(shape)).reshape(shape).astype(np.int32))
    members = rng.random((40, len(graph))) < np.linspace(0, 1, 40)[:, None]
    values = rng.integers(100, size=(len(graph.edges), 3))
    cut = members[:, graph.edges[:, 0]] != members[:, graph.edges[:, 1]]
    on_outline = outline_sums(graph, pack(members), values)
    assert (on_outline == cut @ values).all()
    inner = members[:, graph.edges].all(axis=2)
    assert (inner_sums(graph, pack(members), values, on_outline) == inner @ values).all()
