"""Stores of formats 1 and 2, committed as users would have kept them. Every release must read them.

Each was made once, by the release of its time, and is never made again.
"""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import regionmill
from regionmill.pipeline.merge import merge
from regionmill.pipeline.status import status
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage.sources import Classes, open_source
from tests.helpers import GridProposer, random_proposals
from tests.stores import store_from, store_of, update_store

FIXTURE = Path(__file__).parents[1] / "fixtures" / "store-v1"
FIXTURE_2 = FIXTURE.with_name("store-v2")
CELLS = np.array([[0, 0, 1], [2, 3, 1]])


class Painted(GridProposer):
    def __init__(self, objectness=None, **settings):
        super().__init__(**settings)
        self.objectness = objectness

    def __call__(self, pixels, *_):
        bits = np.array([[0b0010], [0b1101], [0b1000]], np.uint8)
        label_map = LabelMap.stretched(CELLS, pixels.shape[:2])
        return Proposals(label_map, bits, [0.75, 0.5, 0.25], [0.5, 0.25, 0.125], self.objectness)


def make_format_2(folder):
    """Format 1's images under COCO ids, and an update that replaces a.png and drops d.png."""
    images = shutil.copytree(FIXTURE / "images", folder / "images")
    url, proposer = folder / "s.zarr", Painted([0.25, 0.5, 1], top_k=3, resolution=640)

    def listed(ids):
        paths = open_source([f"{name}.png" for name in ids], images=images)
        classes = Classes.of(["cat", "dog", None, "cat"][: len(ids)])
        return replace(paths, given_ids=list(ids.values()), classes=classes)

    store_from(url, listed({"a": "1", "b": 7, "c": 8, "d": 9}), proposer, shard_size=2)
    shutil.copy(images / "c.png", images / "a.png")
    (images / "d.png").unlink()
    update_store(url, listed({"a": "1", "b": 7, "c": 8, "e": 9}), proposer)


def test_the_committed_store_reads_as_it_was_written():
    store = regionmill.open(FIXTURE / "s.zarr", root=FIXTURE / "images")
    assert store.keys == ["a.png", "b.png", "c.png", "d.png", "e.png"]
    assert store.statuses().tolist() == [1, 2, 1, 1, 0]
    assert (store.settings["top_k"], store.settings["orientation"]) == (3, "upright")
    proposals = store["a.png"]
    assert proposals.boxes.tolist() == [[4, 0, 7, 5], [0, 0, 4, 5], [2, 2, 4, 5]]
    assert proposals.scores.tolist() == [0.75, 0.5, 0.25]
    assert proposals.predicted_iou.tolist() == [0.5, 0.25, 0.125]
    assert proposals.mask(2).astype(int).tolist() == [[0] * 7] * 2 + [[0, 0, 1, 1, 0, 0, 0]] * 3
    assert proposals.areas.tolist() == [15, 20, 6]
    assert (store.record(2).size, store.record(2).exif, store.entry(3).image_id) == ((4, 6), 6, 3)
    assert store.image_bytes("c.png") == (FIXTURE / "images/c.png").read_bytes()
    with pytest.raises(regionmill.RegionmillError, match="not an image"):
        store["b.png"]


def test_the_committed_store_verifies(tmp_path):
    store = regionmill.open(shutil.copytree(FIXTURE / "s.zarr", tmp_path / "s.zarr"))
    state = status(store, verify=True)
    assert (state["done"], state["remaining"], state["damaged"]) == (3, 1, {})


def test_format_1_is_resumed_updated_and_merged(tmp_path):
    folder, proposer = shutil.copytree(FIXTURE, tmp_path / "v1"), Painted(top_k=3)
    url, images = folder / "s.zarr", folder / "images"
    before = regionmill.open(url)
    assert before.settings["resolution"] == 512
    resumed = store_from(url, open_source(images), proposer)
    assert resumed.statuses().tolist() == [1, 2, 1, 1, 1] and resumed.manifest.revision == 0

    (images / "d.png").rename(images / "a longer name.png")
    updated = update_store(url, open_source(images), proposer)
    assert dict(zip(updated.keys, updated.ids, strict=True))["a longer name.png"] == 5
    assert updated["a longer name.png"] == before["d.png"] and "d.png" not in updated
    assert status(updated, verify=True)["damaged"] == {}

    merged = merge([updated], tmp_path / "merged.zarr")
    assert merged.keys == updated.keys and merged.failures() == updated.failures()
    assert merged["c.png"] == before["c.png"] and merged.manifest.has_extras


def test_the_committed_store_of_format_2_reads_as_it_was_written(tmp_path):
    url = shutil.copytree(FIXTURE_2 / "s.zarr", tmp_path / "s.zarr")
    store = regionmill.open(url, root=FIXTURE_2 / "images")
    assert store.keys == ["b.png", "c.png", "a.png", "e.png"]
    assert store.ids == [7, 8, "1", 10]
    assert store.classes.labels() == ["dog", None, "cat", "cat"]
    assert (store.statuses().tolist(), store.settings["resolution"]) == ([2, 1, 1, 1], 640)
    proposals = store["a.png"]
    assert proposals.boxes.tolist() == [[4, 0, 6, 4], [0, 0, 4, 4], [2, 2, 4, 4]]
    assert proposals.objectness.tolist() == [0.25, 0.5, 1]
    assert proposals.areas.tolist() == proposals.masks().sum(axis=(1, 2)).tolist() == [8, 16, 4]
    state = status(store, verify=True)
    assert (state["damaged"], state["changed"], state["source_verified"]) == ({}, [], True)


def test_the_examples_of_the_docs_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = random_proposals(size=(701, 1033), cells=(300, 400), superpixels=1500, count=1000)
    store_of("out.zarr", [expected])
    page = (Path(__file__).parents[2] / "docs" / "store.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example, names := {})
        assert names["key"] == "000.png"
        np.testing.assert_array_equal(names["mask"], expected.mask(0))
        np.testing.assert_array_equal(names["boxes"][:100], expected.boxes[:100])
