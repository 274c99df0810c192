"""YOLO, polygons, Parquet and crops."""

import io
import json
import shutil
import tarfile
import tracemalloc

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import regionmill
from regionmill import Proposals, RegionmillError
from regionmill.pipeline import export_worker
from regionmill.storage.exports import index, parquet
from regionmill.storage.sources import open_source
from tests.exports.helpers import GOOD, KEYS, export, written
from tests.helpers import GridProposer, random_proposals, scene
from tests.stores import store_from, store_of

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

PHOTOS = ["a.jpg", "a.png", "deep/b.tif", "images/c.v2.png"]


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(PHOTOS):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(seed, (40, 60))[0]).save(path)
    (tmp_path / "in/z.jpg").write_bytes(b"")
    return store_from(tmp_path / "p.zarr", open_source(tmp_path / "in"), shard_size=2)


def pixels(store, key):
    return np.asarray(Image.open(io.BytesIO(store.image_bytes(key))))


def test_polygons_load_in_pycocotools_as_the_masks(store, tmp_path):
    dataset = COCO(export(store, tmp_path / "d.json", "--format", "coco-dataset", "--polygons"))
    for position in GOOD:
        for entry, mask in zip(dataset.imgToAnns[position], store[position].masks(), strict=True):
            assert all(len(piece) >= 6 for piece in entry["segmentation"])
            filled = dataset.annToMask(entry).astype(bool)
            assert (filled & mask).sum() > 0.95 * (filled | mask).sum()


def test_yolo_pairs_each_image_with_its_polygons(photos, tmp_path):
    out = export(photos, tmp_path / "yolo", "--format", "yolo", "--top-k", 3)
    data = yaml.safe_load((out / "data.yaml").read_text())
    assert data["names"] == {0: "object"}
    copies = set((out / data["train"]).iterdir())
    rows = index.read(str(out)).rows
    assert copies == {out / row.files[0] for row in rows} and len(copies) == len(PHOTOS)
    for row in rows:
        copy = out / row.files[0]
        assert not copy.is_symlink() and copy.stat().st_nlink == 1
        assert np.array_equal(Image.open(copy), pixels(photos, row.key))
        # How Ultralytics finds an image's labels, and fills a polygon.
        label = "/labels/".join(copy.as_posix().rsplit("/images/", 1)).rsplit(".", 1)[0] + ".txt"
        for line, mask in zip(np.loadtxt(label), photos[row.key][:3].masks(), strict=True):
            polygon = (line[1:].reshape(-1, 2) * (60, 40)).astype(np.int32)
            assert line[0] == 0 and 0 <= line.min() <= line.max() <= 1
            assert np.array_equal(cv2.fillPoly(np.zeros((40, 60), np.uint8), [polygon], 1), mask)


def test_yolo_takes_the_objects_unless_told_otherwise(photos, tmp_path):
    def lines(store, **options):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        regionmill.export(store, tmp_path / "out", "yolo", **options)
        return (tmp_path / "out/labels/train/deep_b.txt").read_text().count("\n")

    assert lines(photos) == len(photos["deep/b.tif"].filter(objects=True)) == 3
    assert (lines(photos, top_k=5), lines(photos, objects=False)) == (5, 16)
    source = open_source(tmp_path / "in")
    picked = store_from(
        tmp_path / "o.zarr", source, GridProposer(objects=True, min_confidence=0.19)
    )
    assert (lines(picked), lines(picked, min_confidence=0.4)) == (5, 2)
    unscored = store_from(tmp_path / "g.zarr", source, GridProposer(method="gls"))
    with pytest.raises(RegionmillError, match="gls cannot pick: give --top-k"):
        lines(unscored)


def test_corrected_labels_and_an_edited_data_file_are_never_lost(photos, tmp_path):
    out = export(photos, tmp_path / "yolo", "--format", "yolo")
    (out / "data.yaml").write_text("val: mine")
    (out / "labels/train/deep_b.txt").write_text("0 0 0 1 0 1 1\n")
    before = written(out)
    with pytest.raises(RegionmillError, match=r"been edited.*: labels/train/deep_b\.txt\. Choose"):
        regionmill.export(photos, out, "yolo")
    assert written(out) == before

    (out / "labels/train/deep_b.txt").unlink()
    export(photos, out, "--format", "yolo")
    assert (out / "data.yaml").read_text() == "val: mine"

    (out / "images/val").mkdir()
    (out / "images/train/deep_b.png").rename(out / "images/val/deep_b.png")
    with pytest.raises(RegionmillError, match=r"been moved.*images/val/deep_b\.png"):
        regionmill.export(photos, out, "yolo")


@pytest.mark.parametrize(("tars", "name"), [(False, "deep/b_1.jpg"), (True, "crops-000001.tar")])
def test_edited_crops_are_never_lost(photos, tmp_path, tars, name):
    regionmill.export(photos, tmp_path / "out", "crops", top_k=2, tars=tars)
    (tmp_path / "out" / name).write_bytes(b"mine")
    with pytest.raises(RegionmillError, match=f"been edited.*: {name}. Choose"):
        regionmill.export(photos, tmp_path / "out", "crops", top_k=2, tars=tars)


def test_yolo_has_a_flat_name_of_its_own_for_each_image(tmp_path):
    long = "x" * 200
    for name in ("a/b.jpg", "a_b.jpg", f"1/{long}/{long}.jpg", f"2/{long}/{long}.jpg"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(size=(8, 8))[0]).save(tmp_path / "in" / name)
    with (tmp_path / "in/a_b.jpg").open("ab") as motion_photo:
        motion_photo.write(b"a video")
    store = store_from(tmp_path / "s.zarr", open_source(tmp_path / "in"))
    out = export(store, tmp_path / "out", "--format", "yolo")
    copies = list((out / "images/train").glob("*.jpg"))
    assert len(copies) == len(list((out / "labels/train").glob("*.txt"))) == 4
    assert all(copy.read_bytes().endswith(b"\xff\xd9") for copy in copies)


def test_objects_that_the_run_left_out_are_not_passed_over_in_silence(photos, tmp_path):
    source = open_source(tmp_path / "in")
    store = store_from(tmp_path / "o.zarr", source, GridProposer(objects=True))
    with pytest.raises(RegionmillError, match=r"confidence of 0\.33.*lacks those from 0\.05"):
        regionmill.export(store, tmp_path / "r.json", objects=True, min_confidence=0.05)
    out = export(store, tmp_path / "r.json", "--objects", "--min-confidence", 0.4)
    assert len(json.loads(out.read_text())) == 2 * len(PHOTOS)


@pytest.mark.parametrize("tars", [False, True])
def test_crops_are_written_as_they_are_made(tmp_path, monkeypatch, tars):
    monkeypatch.setattr(export_worker, "_LOCAL_WRITERS", 2)
    monkeypatch.setattr(index, "_CHECKSUM_STEP", 1 << 16)
    (tmp_path / "in").mkdir()
    Image.fromarray(scene(size=(300, 400))[0]).save(tmp_path / "in/a.jpg")
    found = random_proposals(size=(300, 400), count=200)
    monkeypatch.setattr(GridProposer, "__call__", lambda *_, **__: found)
    store = store_from(tmp_path / "s.zarr", open_source(tmp_path / "in"))
    regionmill.export(store, tmp_path / "warm", "crops", top_k=1)
    tracemalloc.start()
    try:
        regionmill.export(store, tmp_path / "out", "crops", tars=tars)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < sum(map(len, written(tmp_path / "out").values())) / 4


@pytest.mark.parametrize("format", ["yolo", "crops"])
def test_pixels_come_from_the_images_of_the_run(photos, tmp_path, format):
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    with pytest.raises(RegionmillError, match="give their new root"):
        regionmill.export(photos, tmp_path / "out", format)
    export(photos, tmp_path / "out", "--format", format, "--images", moved)
    Image.fromarray(scene(9, (40, 60))[0]).save(moved / "a.png")
    with pytest.raises(RegionmillError, match=r"a\.png.*has changed"):
        regionmill.export(photos, tmp_path / "out", format, root=moved, allow_stale=True)


def test_crops_in_a_folder_follow_the_latest_export(photos, tmp_path):
    out = export(photos, tmp_path / "crops", "--format", "crops", "--top-k", 3)
    (out / "deep/b_2024.jpg.txt").write_text("mine")
    export(photos, out, "--format", "crops", "--top-k", 2, "--no-background")
    rows = index.read(str(out)).rows
    listed = {name for row in rows for name in row.files}
    assert written(out).keys() == listed | {"index.jsonl", "deep/b_2024.jpg.txt"}
    for row in rows:
        expected = photos[row.key][:2].crops(pixels(photos, row.key), background=False)
        assert np.array_equal([Image.open(out / n).convert("RGB") for n in row.files], expected)
        assert all(np.array(Image.open(out / name))[..., 3].min() == 255 for name in row.files)


@pytest.mark.parametrize("flags", [("crops.tar",), ("tars", "--format", "crops", "--tars")])
def test_crops_in_tars_are_webdataset_samples(photos, tmp_path, flags):
    out = export(photos, tmp_path / flags[0], *flags[1:], "--top-k", 2)
    seen = []
    for path in sorted(out.glob("*.tar")) if out.is_dir() else [out]:
        with tarfile.open(path) as tar:
            members = tar.getmembers()
            for picture, text in zip(members[::2], members[1::2], strict=True):
                assert picture.name.split(".") == [text.name.removesuffix(".json"), "jpg"]
                about = json.load(tar.extractfile(text))
                found = photos[about["key"]][about["rank"]]
                [crop] = found.crops(pixels(photos, about["key"]))
                assert about["box"] == found.boxes[0].tolist()
                assert (
                    np.abs(np.asarray(Image.open(tar.extractfile(picture)), int) - crop).mean() < 9
                )
                seen.append((about["key"], about["rank"]))
    assert seen == [(key, rank) for key in PHOTOS for rank in range(2)]


def test_parquet_has_a_row_for_each_proposal(store, tmp_path, monkeypatch):
    pandas = pytest.importorskip("pandas")
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 4)
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 1000)
    table = pandas.read_parquet(export(store, tmp_path / "p.parquet", "--rle"))
    assert table["image_id"].unique().tolist() == GOOD
    for position in GOOD:
        rows, found = table[table["key"] == KEYS[position]], store[position]
        assert rows["rank"].tolist() == list(range(len(found)))
        assert np.array_equal(rows[["x0", "y0", "x1", "y1"]], found.boxes)
        assert np.array_equal(rows["area"], found.masks().sum(axis=(1, 2)))
        assert np.array_equal(rows["score"], found.scores)
        assert np.array_equal(rows["predicted_iou"], found.predicted_iou)
        rles = [{"size": [row.height, row.width], "counts": row.rle} for row in rows.itertuples()]
        assert np.array_equal([coco_mask.decode(rle) for rle in rles], found.masks())


def test_duckdb_and_dask_read_parquet_with_text_ids_and_unknown_ious(tmp_path):
    duckdb, frames = pytest.importorskip("duckdb"), pytest.importorskip("dask.dataframe")
    found = random_proposals(count=3)
    found = Proposals(found.label_map, found.bits, found.scores)
    store = store_of(tmp_path / "s.zarr", [found] * 2, ["01.jpg", "02.jpg"])
    out = export(store, tmp_path / "p.parquet", "--ids", "stem")
    query = f"select image_id, count(*), count(predicted_iou) from '{out}' group by 1 order by 1"
    assert duckdb.sql(query).fetchall() == [("01", 3, 0), ("02", 3, 0)]
    assert frames.read_parquet(out)["area"].sum().compute(scheduler="sync") == 2 * found.areas.sum()
