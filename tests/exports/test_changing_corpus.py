"""Exports of a corpus that changes."""

import json
import os
import pickle
import shutil
import zipfile

import pytest
from PIL import Image

import regionmill
from regionmill import RegionmillError
from regionmill.storage.exports import index
from regionmill.storage.sources import open_source
from tests.exports.helpers import export, written
from tests.helpers import random_proposals, scene
from tests.stores import store_from, store_of, update_store, write_images


@pytest.fixture
def photos(tmp_path):
    return write_images(tmp_path / "photos", 6)


@pytest.fixture
def store(photos, tmp_path):
    return store_from(tmp_path / "s.zarr", open_source(photos), shard_size=2)


def change(photos):
    (photos / "000.png").unlink()
    (photos / "001.png").unlink()
    Image.fromarray(scene(30, (20, 40))[0]).save(photos / "003.png")
    Image.fromarray(scene(31, (24, 32))[0]).save(photos / "new.png")


def test_stale_proposals_are_refused_unless_asked_for(photos, store, tmp_path):
    os.utime(photos / "002.png", (1, 1))  # the same bytes at another time
    before = export(store, tmp_path / "r.json").read_bytes()
    change(photos)
    with pytest.raises(RegionmillError, match=r"1 changed \(003\.png\).*2 removed.*--update"):
        regionmill.export(store, tmp_path / "r.json")
    assert export(store, tmp_path / "r.json", "--allow-stale").read_bytes() == before


def test_images_that_cannot_be_reached_are_mentioned(photos, store, tmp_path, capsys):
    shutil.rmtree(photos)
    assert json.loads(export(store, tmp_path / "r.json").read_text())
    assert "cannot be reached" in capsys.readouterr().out


@pytest.mark.parametrize("flags", ["sa1b", "yolo", "crops", "crops --tars"])
def test_a_folder_exported_after_an_update_is_a_fresh_export(photos, store, tmp_path, flags):
    flags = ["--top-k", 2, "--format", *flags.split()]
    out = export(store, tmp_path / "out", *flags)
    ids = dict(zip(store.keys, store.ids, strict=True))
    change(photos)
    store = update_store(store.url, open_source(photos))
    assert written(export(store, out, *flags)) == written(export(store, tmp_path / "new", *flags))

    exported = {row.key: row.image_id for row in index.read(str(out)).rows}
    assert exported.pop("new.png") not in ids.values()
    assert exported == {key: ids[key] for key in list(ids)[2:]}


def test_ids_keep_their_json_type(tmp_path):
    ids = ["1", 7, "a"]
    store = store_of(tmp_path / "s.zarr", [random_proposals(count=1)] * 3, ids=ids)
    results = json.loads(export(store, tmp_path / "r.json").read_text())
    assert [result["image_id"] for result in results] == ids
    dataset = json.loads(export(store, tmp_path / "d.json", "--format", "coco-dataset").read_text())
    assert [image["id"] for image in dataset["images"]] == ids
    boxes = export(store, tmp_path / "p.pkl", "--format", "detectron2")
    assert pickle.loads(boxes.read_bytes())["ids"] == ids


def test_objects_come_from_a_store_of_many_proposals(tmp_path):
    found = random_proposals(count=60, superpixels=100)
    found.objectness = found.predicted_iou[::-1].copy()
    objects = found.filter(objects=True)
    store = store_of(tmp_path / "s.zarr", [found])
    results = json.loads(export(store, tmp_path / "r.json", "--objects").read_text())
    assert 0 < len(objects) < len(found)
    assert [result["segmentation"] for result in results] == objects.rles()
    assert [result["score"] for result in results] == objects.scores.tolist()


def test_a_zip_whose_images_have_shifted_is_stale(photos, tmp_path):
    def pack(names):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for name in names:
                archive.write(photos / name, name)

    pack(["000.png", "001.png"])
    store = store_from(tmp_path / "zip.zarr", open_source(tmp_path / "a.zip"))
    pack(["000.png"])
    with pytest.raises(RegionmillError, match=r"1 changed \(a.zip/001.png\)"):
        regionmill.export(store, tmp_path / "x.json")


def test_a_store_without_file_times_is_checked_by_a_sample(photos, store, tmp_path):
    (tmp_path / "s.zarr/runs/file-stats").unlink()  # as in format 1
    regionmill.export(store, tmp_path / "x.json")
    (photos / "002.png").write_bytes((photos / "002.png").read_bytes()[::-1])
    with pytest.raises(RegionmillError, match=r"1 changed \(002.png\)"):
        regionmill.export(store, tmp_path / "x.json")


def test_the_export_of_another_folder_with_the_same_names_is_not_replaced(photos, store, tmp_path):
    regionmill.export(store, tmp_path / "out", "yolo")
    other = store_from(tmp_path / "b.zarr", open_source(write_images(tmp_path / "b", 6, (9, 9))))
    with pytest.raises(RegionmillError, match="holds something other"):
        regionmill.export(other, tmp_path / "out", "yolo")
    same_images = store_from(tmp_path / "again.zarr", open_source(photos))
    regionmill.export(same_images, tmp_path / "out", "yolo")


def test_an_export_that_moved_with_its_store_and_images_is_still_replaced(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    store = store_from(old / "s.zarr", open_source(write_images(old / "photos", 6, (9, 9))))
    regionmill.export(store, old / "out", "sa1b")
    old.rename(new)
    shutil.rmtree(new / "s.zarr")
    store = store_from(new / "s.zarr", open_source(new / "photos"))
    regionmill.export(store, new / "out", "sa1b", top_k=1)
    assert len(json.loads((new / "out/000.json").read_text())["annotations"]) == 1


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
def test_a_large_photo_that_was_searched_is_read_without_a_warning(
    photos, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 24 * 32 - 1)
    regionmill.export(store, tmp_path / "crops", "crops", top_k=1)
    assert len(list((tmp_path / "crops").glob("*.jpg"))) == 6
    assert regionmill.ProposalDataset(store)[0]["image"].shape == (24, 32, 3)
    assert len(store[0].crops(photos / "000.png")) == 16


def test_the_index_that_a_killed_export_was_writing_is_removed(store, tmp_path):
    regionmill.export(store, tmp_path / "out", "yolo")
    (left := tmp_path / "out/.index.jsonl.be94539a847b.partial").write_text("{")
    regionmill.export(store, tmp_path / "out", "yolo")
    assert not left.exists()
