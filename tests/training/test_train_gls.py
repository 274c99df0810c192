import argparse

import numpy as np
import pytest

from regionmill import propose
from regionmill.cli import train_gls
from regionmill.errors import RegionmillError
from regionmill.models import load_model
from regionmill.tasks.adjacency import adjacency
from regionmill.tasks.gls.energy import TRIPLETS, Energy
from regionmill.tasks.gls.local_search import Refined
from regionmill.training.gls import triplets, words
from tests.datasets import put
from tests.helpers import scene
from tests.tasks.graphs import random_labels


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr(words, "SAMPLES", 2000)
    for index in range(3):
        pixels, instances = scene(index)
        put(tmp_path / f"images/{index}.png", pixels)
        put(tmp_path / f"masks/{index}.png", instances)

    def train(*flags):
        parser = argparse.ArgumentParser()
        train_gls.add_arguments(parser)
        given = [tmp_path / "images", "--truth", tmp_path / "masks", "--out", tmp_path / "m.npz"]
        assert train_gls.main(parser.parse_args(map(str, [*given, *flags]))) == 0
        return load_model("gls", tmp_path / "m.npz")

    return train


def test_a_trained_model_finds_new_objects_at_once(train, tmp_path):
    train()
    pixels, instances = scene(9)
    masks, disc = propose(pixels, "gls", 5, model=tmp_path / "m.npz").masks(), instances == 1
    assert ((masks & disc).sum(axis=(1, 2)) / (masks | disc).sum(axis=(1, 2))).max() > 0.7


def test_the_seed_decides_the_model(train):
    first, again, other = (train("--seed", seed, "--most-images", 1).digest for seed in (1, 1, 2))
    assert first == again != other


def test_truth_without_objects_is_refused(train, tmp_path):
    for path in (tmp_path / "masks").iterdir():
        put(path, np.zeros((96, 128), np.uint8))
    with pytest.raises(RegionmillError, match="object"):
        train()
    assert not (tmp_path / "m.npz").exists()


def test_a_bad_image_is_named(train, tmp_path):
    put(tmp_path / "words/broken.jpg", b"no image")
    with pytest.raises(RegionmillError, match=r"broken\.jpg"):
        train("--vocabulary", tmp_path / "words")


def test_pruned_search_for_objects_equals_trying_every_cut():
    rng = np.random.default_rng(0)
    labels = random_labels(rng, 20)
    graph = adjacency(labels)[0]
    energy = Energy(Refined(labels, graph, rng.poisson(0.7, (20, 8)).astype(np.float32)))
    is_in = np.bincount(labels[4:10, 5:13].ravel(), minlength=20) > graph.areas / 3
    own = (graph.areas * is_in).astype(int)
    assert is_in.sum() <= triplets.MAX_SEEDS

    rows, seeds = (energy.seeds(TRIPLETS) & is_in).nonzero()
    figures = energy.figures(TRIPLETS[rows], seeds)
    ious = (figures @ own) / ((figures | is_in) @ graph.areas)
    found = triplets.found_objects(energy, graph.areas, own[None], rng)
    assert set(np.flatnonzero(found)) == set(rows[ious >= triplets.FOUND])
    assert 0 < found.sum() < len(TRIPLETS)


def test_the_order_prefers_what_is_missed_and_starts_again_when_little_is():
    found = np.zeros((4, 40), bool)
    found[0, 37:] = found[1, :19] = found[2, :20] = found[3, 20:30] = True
    assert triplets.greedy_order(found).tolist() == [2, 3, 1, 0]
