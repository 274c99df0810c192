"""The example of training on a store, in examples/."""

import runpy
from pathlib import Path

import pytest

from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.storage.sources import open_source
from tests.stores import store_from, write_images

ROOT = Path(__file__).parents[2]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = open_source(write_images(tmp_path / "photos", 8, size=(48, 64)))
    return store_from("out.zarr", source, Proposer.load(Settings.of(method="gls", triplets=0)))


def test_the_example_learns(store):
    pytest.importorskip("torch")
    train = runpy.run_path(str(ROOT / "examples/train_masks.py"))["train"]
    losses = train(store.url, epochs=40, side=32)
    assert sum(losses[-5:]) < 0.9 * sum(losses[:5])
