import re
from itertools import product

import numpy as np
import pytest
from skimage import data

from regionmill import propose
from regionmill.evaluation.recall import score
from regionmill.models import load_model
from regionmill.regions.bits import distinct
from regionmill.storage.truth import labelled
from regionmill.tasks.adjacency import adjacency
from regionmill.tasks.gls import features
from regionmill.tasks.gls.energy import GROUNDS, TRIPLETS, Energy
from regionmill.tasks.gls.local_search import MAX_NODES, Refined, refine
from regionmill.tasks.gls.recipe import recipe, refined_layers
from regionmill.tasks.recipe import directly
from tests.helpers import scene
from tests.scripted import ROOT
from tests.tasks.graphs import random_labels


@pytest.fixture(scope="module")
def model():
    return load_model("gls")


@pytest.fixture(scope="module")
def photo():
    return np.ascontiguousarray(data.astronaut()[::3, ::3])


def similarity(first, second):
    """Equation 1 without its size term, for counts of 4 SIFT words and 3 colour words."""
    distance = 0
    for part in (slice(4), slice(4, 7)):
        a, b = first[part] / first[part].sum(), second[part] / second[part].sum()
        distance += ((a - b) ** 2 / np.maximum(a + b, 1e-12)).sum() / 2
    return 1 - distance / 2


@pytest.mark.parametrize("ground", range(len(GROUNDS)))
def test_figures_minimise_the_papers_energy(ground):
    rng = np.random.default_rng(ground)
    labels = np.arange(12, dtype=np.int32).reshape(3, 4).repeat(3, axis=0).repeat(3, axis=1)
    graph = adjacency(labels)[0]
    counts = np.hstack([rng.multinomial(9, rng.dirichlet([0.4] * n, 12)) for n in (4, 3)])
    energy = Energy(Refined(labels, graph, counts.astype(np.float32)))
    sides = [labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    held = sorted({node for s in np.flatnonzero(GROUNDS[ground]) for node in sides[s]})
    like_ground = np.array([similarity(row, counts[held or slice(None)].sum(0)) for row in counts])
    weights = np.array([similarity(*counts[edge]) for edge in graph.edges])
    every = np.array(list(product([False, True], repeat=12)))
    cut = every[:, graph.edges[:, 0]] != every[:, graph.edges[:, 1]]

    triplets = np.array([[ground, 1 / 7, 0.75], [ground, 1 / 3, 1.25], [ground, 2, 1]])
    rows, seeds = energy.seeds(triplets).nonzero()
    assert set(seeds) == set(range(12)) - set(held)
    for row, seed, figure in zip(rows, seeds, energy.figures(triplets[rows], seeds), strict=True):
        _, alpha, bias = triplets[row]
        near = np.unique(graph.edges[(graph.edges == seed).any(axis=1)])
        like_seed = np.array([similarity(own, counts[near].sum(axis=0)) for own in counts])
        like_seed[near] *= 5
        costs = every @ like_ground + ~every @ (bias * like_seed) + alpha * (cut @ weights)
        costs[~every[:, seed] | every[:, held].any(axis=1)] = np.inf
        assert costs[(every == figure).all(axis=1)][0] == pytest.approx(costs.min(), abs=1e-4)


def test_refinement_joins_like_superpixels_and_no_others():
    labels = np.tile(np.arange(20, dtype=np.int32), (20, 1))
    counts = 20 * np.eye(4, dtype=np.float32)[np.arange(20) // 5]
    refined = refine(labels, counts)
    assert len(refined.graph) == 4
    assert (refined.labels.reshape(20, 4, 5) == refined.labels[0, ::5, None]).all()
    assert sorted(refined.counts.tolist()) == sorted((100 * np.eye(4)).tolist())


def test_refinement_bounds_the_graph_when_nothing_is_alike():
    labels = random_labels(np.random.default_rng(0), 260, (30, 30))
    assert len(refine(labels, np.eye(260, dtype=np.float32)).graph) == MAX_NODES


def test_sift_sees_direction_but_not_brightness():
    ramp = np.tile(np.arange(64, dtype=np.uint8), (48, 1))[..., None].repeat(3, axis=2)
    across = features.dense_sift(ramp)
    assert across.shape == (12, 16, 128)
    assert np.array_equal(across[6, 8].reshape(16, 8), np.tile([128] + [0] * 7, (16, 1)))
    down = features.dense_sift(np.ascontiguousarray(ramp.swapaxes(0, 1)))
    assert np.array_equal(down[8, 6], np.roll(across[6, 8], 2))
    assert np.abs(features.dense_sift(2 * ramp + 50) - across).max() <= 1


def test_words_are_exactly_the_nearest(model, photo):
    descriptors = features.dense_sift(photo).reshape(-1, 128)[::3]
    points = np.rint(descriptors.astype(int) @ model["sift_basis"] / features.BASIS_LENGTH)
    nearest = [((model["sift_words"] - point) ** 2).sum(axis=1).argmin() for point in points]
    words = features.visual_words(photo, model)
    assert words.sift[:: features.STEP, :: features.STEP].ravel()[::3].tolist() == nearest
    assert np.array_equal(words.color, model["color_words"][tuple(photo.T // 8)].T)


def test_the_shipped_model_orders_every_triplet(model):
    assert sorted(model["triplets"].tolist()) == sorted(TRIPLETS.tolist())
    assert len(TRIPLETS) == 1080


@pytest.mark.parametrize("superpixels", ["both", "fh", "slic"])
def test_every_limit_gives_a_prefix_of_distinct_regions(model, photo, superpixels):
    whole = recipe(photo, model, None, directly, superpixels)
    assert len(distinct(whole.bits)) == len(whole.bits)
    for limit in (1, 10, len(whole.bits) // 2, len(whole.bits) - 1, len(whole.bits) + 1):
        some = recipe(photo, model, limit, directly, superpixels)
        assert np.array_equal(some.labels, whole.labels)
        assert np.array_equal(some.bits, whole.bits[:limit])


def test_the_search_stops_once_it_has_enough(model, photo, monkeypatch):
    calls, figures = [], Energy.figures
    monkeypatch.setattr(Energy, "figures", lambda *args: calls.append(1) or figures(*args))
    recipe(photo, model, 10, directly, "fh", triplets=300)
    assert len(calls) == 1


def test_triplets_add_to_the_local_search(model, photo):
    (layer,) = refined_layers(photo, model, directly, "slic")
    found = [recipe(photo, model, None, directly, "slic", count).bits for count in (0, 1, 7)]
    local, one, seven = (set(map(bytes, bits)) for bits in found)
    assert len(local) == 2 * len(layer.graph) - 1
    assert local < one < seven


@pytest.mark.parametrize("size", [(1, 1), (2, 512), (512, 2), (3, 3), (60, 70)])
@pytest.mark.parametrize("levels", [1, 256], ids=["flat", "noise"])
def test_odd_images_have_proposals(size, levels):
    pixels = np.random.default_rng(0).integers(levels, size=(*size, 3), dtype=np.uint8)
    proposals = propose(pixels, "gls", None)
    assert proposals.areas.min() > 0
    assert proposals.areas.max() == size[0] * size[1]


def test_plain_objects_come_early():
    pixels, instances = scene(size=(192, 256))
    masks = propose(pixels, "gls", 30).masks()
    for truth in (instances == 1, instances == 2):
        assert ((masks & truth).sum(axis=(1, 2)) / (masks | truth).sum(axis=(1, 2))).max() > 0.85


def test_global_search_finds_what_local_search_misses(shared_data):
    horses = labelled(shared_data / "horses/test/images", shared_data / "horses/test/masks")
    examples = [horses[index] for index in range(8)]
    local, both = (
        score((propose(e.pixels, "gls", triplets=n), e.objects) for e in examples) for n in (0, 6)
    )
    assert both.figures("mask", "all")["abo"] > local.figures("mask", "all")["abo"] + 0.05


def test_the_example_in_the_docs_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/gls.md").read_text(), re.S)
    names = {}
    exec(example, names)
    assert len(names["local_only"]) < len(names["proposals"]) == 1000
