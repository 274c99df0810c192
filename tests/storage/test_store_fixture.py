"""A store of format 1, committed as users would have kept it. Every release must read it.

It was made once by `make` below, and is never made again.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import regionmill
from regionmill.pipeline.status import status
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage.sources import open_source
from tests.helpers import GridProposer, random_proposals
from tests.stores import store_from, store_of

FIXTURE = Path(__file__).parents[1] / "fixtures" / "store-v1"
CELLS = np.array([[0, 0, 1], [2, 3, 1]])


class Painted(GridProposer):
    def __call__(self, pixels, *_):
        bits = np.array([[0b0010], [0b1101], [0b1000]], np.uint8)
        label_map = LabelMap.stretched(CELLS, pixels.shape[:2])
        return Proposals(label_map, bits, [0.75, 0.5, 0.25], [0.5, 0.25, 0.125])


def make(folder):
    from PIL import Image

    (folder / "images").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (7, 5), "red").save(folder / "images/a.png")
    (folder / "images/b.png").write_bytes(b"not a picture")
    Image.new("RGB", (4, 6), "blue").save(folder / "images/c.png", exif=exif)
    Image.new("RGB", (3, 2)).save(folder / "images/d.png")
    Image.new("RGB", (3, 2)).save(folder / "images/e.png")
    store_from(folder / "s.zarr", open_source(folder / "images"), Painted(top_k=3), 2, skip=[2])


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
