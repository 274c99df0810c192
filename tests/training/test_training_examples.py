"""The examples of training on a store: examples/, docs/loaders.md and docs/exports.md."""

import importlib.util
import re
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


def run_page(name):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL):
        if "torchvision" not in block or importlib.util.find_spec("torchvision"):
            exec(block, names)
    return names


def test_the_example_learns(store):
    pytest.importorskip("torch")
    train = runpy.run_path(str(ROOT / "examples/train_masks.py"))["train"]
    losses = train(store.url, epochs=40, side=32)
    assert sum(losses[-5:]) < 0.9 * sum(losses[:5])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_page_on_loaders(store):
    pytest.importorskip("torch")
    names = run_page("loaders.md")
    assert names["images"].shape == (8, 3, 224, 224) and names["masks"].any()
    assert names["boxes"].shape[1] == 4


def test_the_page_on_exports(store):
    assert run_page("exports.md")["key_of"] == dict(enumerate(store.keys))
