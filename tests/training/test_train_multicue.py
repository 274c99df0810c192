import argparse
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.io import savemat
from scipy.optimize import nnls

from regionmill import propose
from regionmill.cli import train_multicue
from regionmill.errors import RegionmillError
from regionmill.models import load_model
from regionmill.tasks.cuts import min_cuts
from regionmill.training.multicue.svm import Problem, fit_weights, solve_qp
from tests.datasets import file_bytes, put
from tests.helpers import scene
from tests.tasks.graphs import random_graph

PLANTED = np.array([1.0, 0.0, 0.3, 2.0, 0.0, 0.5])


def best_figure(problem, weights, lambda_=0):
    unaries = problem.unary @ weights - lambda_ * problem.areas
    return min_cuts(problem.edges, problem.pairwise @ weights, unaries[None])[0]


def planted_problem(rng, count=30, lambda_=0):
    """Three pairwise terms, two unary ones and the area, labelled by the `PLANTED` weights."""
    graph = random_graph(rng, count)
    areas = graph.areas / graph.areas.sum(dtype=float)
    pairwise = np.pad(rng.random((len(graph.edges), 3)) ** 3 / count, ((0, 0), (0, 3)))
    unary = np.column_stack([np.zeros((count, 3)), rng.normal(size=(count, 2)) / count, -areas])
    problem = Problem(graph.edges, pairwise, unary, areas, np.zeros(count))
    return replace(problem, inside=best_figure(problem, PLANTED, lambda_).astype(float))


def test_the_svm_reproduces_a_planted_model_on_unseen_graphs():
    rng = np.random.default_rng(0)
    weights = fit_weights([planted_problem(rng) for _ in range(40)], 1e7, lambda_=0, tolerance=1e-4)
    assert (weights >= 0).all()
    assert weights / weights[3] == pytest.approx(PLANTED / PLANTED[3], abs=0.08)
    unseen = [planted_problem(rng) for _ in range(30)]
    assert 0.2 < np.mean([problem.inside for problem in unseen]) < 0.8
    assert np.mean([p.loss(best_figure(p, weights)) for p in unseen]) < 0.02


def test_a_latent_lambda_finds_the_weights_when_each_example_has_its_own_scale():
    rng = np.random.default_rng(0)
    problems = [planted_problem(rng, lambda_=rng.uniform(-2, 1)) for _ in range(20)]
    weights = fit_weights(problems, 1e7, lambda_=None, tolerance=1e-4)
    assert weights[:5] / weights[3] == pytest.approx(PLANTED[:5] / PLANTED[3], abs=0.1)


@pytest.mark.parametrize("c", [1, 1e3, 1e7])
def test_the_qp_meets_the_conditions_for_an_optimum(c):
    rng = np.random.default_rng(0)
    planes, margins = rng.normal(0.2, 1, (30, 6)), rng.random(30)
    weights, slack = solve_qp(planes, margins, c)
    room = np.r_[planes @ weights + slack - margins, weights, slack]
    assert room.min() > -1e-7
    # The objective's gradient must be a sum of the normals of the constraints that are tight.
    normals = np.vstack([np.column_stack([planes, np.ones(30)]), np.eye(7)])
    assert nnls(normals[room < 1e-6].T, np.r_[weights / c, 1])[1] < 1e-5


def test_a_cue_that_points_the_wrong_way_gets_no_weight():
    rng = np.random.default_rng(0)
    problems = [planted_problem(rng) for _ in range(10)]
    problems = [replace(p, unary=p.unary * [1, 1, 1, -1, 1, 1]) for p in problems]
    assert fit_weights(problems, 1000, lambda_=0)[3] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_loss_augmented_inference_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    problem, weights = replace(planted_problem(rng, 8), inside=rng.random(8)), rng.random(6)
    every = np.array([*product([False, True], repeat=8)])
    best = min(
        every, key=lambda y: problem.terms(y) @ weights - y @ problem.areas - problem.loss(y)
    )
    assert np.array_equal(problem.rival(weights, lambda_=1), best)


@pytest.fixture
def train(tmp_path):
    for index in range(3):
        pixels, instances = scene(index, (64, 80))
        put(tmp_path / f"images/{index}.png", pixels)
        put(tmp_path / f"masks/{index}.png", instances)

    def train(*flags, given=(tmp_path / "images", "--truth", tmp_path / "masks")):
        parser = argparse.ArgumentParser()
        train_multicue.add_arguments(parser)
        args = parser.parse_args(map(str, [*given, "--out", tmp_path / "m.npz", *flags]))
        assert train_multicue.main(args) == 0
        return load_model("multicue", tmp_path / "m.npz")

    return train


def test_images_and_masks_alone_give_a_model_that_finds_new_objects(train, tmp_path):
    model, shipped = train(), load_model("multicue")
    same = {name for name, array in shipped.arrays.items() if np.array_equal(array, model[name])}
    assert same == {"contour_hidden", "contour_output"}
    pixels, instances = scene(9)
    masks, disc = propose(pixels, "multicue", 5, model=tmp_path / "m.npz").masks(), instances == 1
    assert ((masks & disc).sum(axis=(1, 2)) / (masks | disc).sum(axis=(1, 2))).max() > 0.9


def test_the_seed_decides_the_model(train):
    first, again, other = (train("--seed", seed, "--most-images", 1).digest for seed in (1, 1, 2))
    assert first == again != other


def test_more_images_teach_the_contours_from_scratch(train, tmp_path):
    flags = "--from-scratch", "--most-images", 1
    folders = tmp_path / "images", tmp_path / "masks"
    alone = train(*flags, given=("--images", folders[0], "--masks", folders[1]))
    models = alone, train(*flags, "--also", *folders), load_model("multicue")
    assert len({model["contour_output"].tobytes() for model in models}) == 3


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
