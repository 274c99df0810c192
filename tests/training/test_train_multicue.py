import argparse
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.io import savemat

from regionmill import propose
from regionmill.cli import train_multicue
from regionmill.errors import RegionmillError
from regionmill.models import load_model
from regionmill.tasks.multicue.network import predict
from regionmill.tasks.recipe import Model
from regionmill.training.multicue.network import fit_network
from regionmill.training.multicue.svm import Problem, fit_weights
from tests.datasets import file_bytes, put
from tests.helpers import scene
from tests.tasks.graphs import random_graph

PLANTED = np.array([1.0, 0.0, 0.3, 2.0, 0.0, 0.5])


def planted_problem(rng, count=30):
    """Three pairwise terms, two unary ones and the area, labelled by the `PLANTED` weights."""
    graph = random_graph(rng, count)
    areas = graph.areas / graph.areas.sum(dtype=float)
    pairwise = np.pad(rng.random((len(graph.edges), 3)) ** 3 / count, ((0, 0), (0, 3)))
    unary = np.column_stack([np.zeros((count, 3)), rng.normal(size=(count, 2)) / count, -areas])
    problem = Problem(graph.edges, pairwise, unary, areas, np.zeros(count))
    return replace(problem, inside=problem.minimiser(PLANTED).astype(float))


def test_the_svm_reproduces_a_planted_model_on_unseen_graphs():
    rng = np.random.default_rng(0)
    weights = fit_weights([planted_problem(rng) for _ in range(40)], c=1e7, tolerance=1e-4)
    assert (weights >= 0).all()
    assert weights / weights[3] == pytest.approx(PLANTED / PLANTED[3], abs=0.08)
    unseen = [planted_problem(rng) for _ in range(30)]
    assert 0.2 < np.mean([problem.inside for problem in unseen]) < 0.8
    assert np.mean([problem.loss(problem.minimiser(weights)) for problem in unseen]) < 0.02


def test_a_cue_that_points_the_wrong_way_gets_no_weight():
    rng = np.random.default_rng(0)
    problems = [planted_problem(rng) for _ in range(10)]
    problems = [replace(p, unary=p.unary * [1, 1, 1, -1, 1, 1]) for p in problems]
    assert fit_weights(problems, c=1000)[3] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_loss_augmented_inference_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    problem, weights = replace(planted_problem(rng, 8), inside=rng.random(8)), rng.random(6)
    every = np.array([*product([False, True], repeat=8)])
    best = min(every, key=lambda y: problem.terms(y) @ weights - problem.loss(y))
    assert np.array_equal(problem.minimiser(weights, less_loss=True), best)


@pytest.mark.parametrize("width", [0, 8])
def test_a_fitted_network_predicts_from_raw_features(width):
    rng = np.random.default_rng(0)
    features = rng.normal([50, -3], [10, 0.1], (500, 2))
    targets = 1 / (1 + np.exp(-(features - [50, -3]) @ [0.1, -10]))
    model = Model("multicue", fit_network("n", features, targets, np.ones(500), rng, width, 1e-6))
    assert predict(model, "n", features) == pytest.approx(targets, abs=0.03)


@pytest.fixture
def train(tmp_path):
    for index in range(3):
        pixels, instances = scene(index, (64, 80))
        put(tmp_path / f"images/{index}.png", pixels)
        put(tmp_path / f"masks/{index}.png", instances)

    def train(*flags, given=("--images", tmp_path / "images", "--masks", tmp_path / "masks")):
        parser = argparse.ArgumentParser()
        train_multicue.add_arguments(parser)
        args = parser.parse_args(map(str, [*given, "--out", tmp_path / "m.npz", *flags]))
        assert train_multicue.main(args) == 0
        return load_model("multicue", tmp_path / "m.npz")

    return train


def test_images_and_masks_alone_give_a_model_that_finds_new_objects(train, tmp_path, capsys):
    model, shipped = train(), load_model("multicue")
    assert "scorer: 100%" in capsys.readouterr().err
    same = {name for name, array in shipped.arrays.items() if np.array_equal(array, model[name])}
    assert same == {"contour_hidden", "contour_output"}
    pixels, instances = scene(9)
    masks, disc = propose(pixels, "multicue", 5, model=tmp_path / "m.npz").masks(), instances == 1
    assert ((masks & disc).sum(axis=(1, 2)) / (masks | disc).sum(axis=(1, 2))).max() > 0.9


def test_the_seed_decides_the_model(train):
    first, again, other = (train("--seed", seed, "--most-images", 1).digest for seed in (1, 1, 2))
    assert first == again != other


def test_partitions_train_the_contours(train, tmp_path):
    pixels, instances = scene()
    put(tmp_path / "bsds/images/a.jpg", file_bytes(pixels, "JPEG"))
    (tmp_path / "bsds/groundTruth").mkdir()
    people = np.array([[{"Segmentation": instances + 1}]])
    savemat(tmp_path / "bsds/groundTruth/a.mat", {"groundTruth": people})
    model = train("--bsds", tmp_path / "bsds", "--most-images", 1)
    assert not np.array_equal(model["contour_output"], load_model("multicue")["contour_output"])


@pytest.mark.filterwarnings("error")
def test_flat_and_tiny_images_do_no_harm(train, tmp_path):
    for name, size in (("flat", (20, 20)), ("tiny", (1, 2))):
        put(tmp_path / f"images/{name}.png", np.zeros((*size, 3), np.uint8))
        put(tmp_path / f"masks/{name}.png", (np.indices(size)[1] < size[1] // 2).astype(np.uint8))
    assert all(np.isfinite(array).all() for array in train().arrays.values())


@pytest.mark.parametrize("value", [0, 1])
def test_masks_without_outlines_are_refused(train, tmp_path, value):
    for index in range(3):
        put(tmp_path / f"masks/{index}.png", np.full((64, 80), value, np.uint8))
    with pytest.raises(RegionmillError, match=r"images: none of .* outline"):
        train()
    assert not (tmp_path / "m.npz").exists()


def test_images_without_masks_are_refused(train, tmp_path):
    with pytest.raises(RegionmillError, match="--masks"):
        train(given=("--images", tmp_path / "images"))
