"""What each format holds, and in which frame."""

import json
import pickle
import pickletools
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import regionmill
from regionmill import RegionmillError
from regionmill.cli import export as command
from regionmill.pipeline.export import FormatName
from regionmill.storage.exports import coco, formats, index
from regionmill.storage.sources import open_source
from tests.exports.helpers import GOOD, KEYS, decoded, export, index_rows, truth_file, written
from tests.helpers import GridProposer, random_proposals, scene
from tests.stores import store_from, store_of

# pycocotools' decoder predates NumPy 2's keyword.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

WITHOUT_PIXELS = [name for name, format in formats.FORMATS.items() if not format.needs_images]


def test_the_command_offers_every_format():
    assert tuple(formats.FORMATS) == command.FORMATS == get_args(FormatName)


def test_coco_results_hold_every_mask_in_order(store, tmp_path, capsys):
    results = json.loads(export(store, tmp_path / "r.json").read_text())
    for position in GOOD:
        own = [entry for entry in results if entry["image_id"] == position]
        assert np.array_equal(decoded(own), store[position].masks())
        assert [entry["score"] for entry in own] == store[position].scores.tolist()
    assert results[0].keys() == {"image_id", "category_id", "segmentation", "score"}
    rows = index_rows(tmp_path / "r.json.index.jsonl")[1:]
    assert rows == [{"key": KEYS[position], "image_id": position} for position in GOOD]
    said = capsys.readouterr().out
    assert "to write" in said and "1 failed" in said
    assert f"Wrote {len(results)} proposals of 4 images" in said


def test_a_data_set_that_names_heic_files_says_so(tmp_path, capsys):
    store = store_of(tmp_path / "s.zarr", [random_proposals()] * 2, ["1.jpg", "IMG_2.HEIC"])
    export(store, tmp_path / "d.json", "--format", "coco-dataset")
    assert "names HEIC files" in capsys.readouterr().out


def test_cocoeval_takes_the_results_under_the_truths_ids(store, tmp_path, capsys):
    truth = truth_file(tmp_path / "gt.json", store, {"b/1.jpg": 900, "a/1.jpg": 41})
    out = export(store, tmp_path / "r.json", "--truth", truth)
    assert "Left out 3 images" in capsys.readouterr().out
    ground = COCO(truth)
    scoring = COCOeval(ground, ground.loadRes(str(out)), "segm")
    scoring.params.useCats = 0
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[8] == 1


def test_coco_dataset_loads_in_pycocotools(store, tmp_path):
    dataset = COCO(export(store, tmp_path / "d.json", "--format", "coco-dataset"))
    assert {i: image["file_name"] for i, image in dataset.imgs.items()} == {
        position: KEYS[position] for position in GOOD
    }
    assert list(dataset.cats) == [1]
    assert len(dataset.anns) == sum(len(store[position]) for position in GOOD)
    for position in GOOD:
        own = dataset.imgToAnns[position]
        assert np.array_equal([dataset.annToMask(entry) for entry in own], store[position].masks())
        for entry in own:
            assert entry["bbox"] == coco_mask.toBbox(entry["segmentation"]).tolist()
            assert entry["area"] == coco_mask.area(entry["segmentation"])
            assert (entry["iscrowd"], entry["category_id"]) == (0, 1)


def test_detectron2_has_an_entry_for_every_image(store, tmp_path):
    data = export(store, tmp_path / "p.pkl", "--format", "detectron2").read_bytes()
    loaded = pickle.loads(data, encoding="latin1")
    assert loaded["ids"] == [0, 1, 2, 3, 4]
    assert loaded["boxes"][2].shape == (0, 4) and loaded["objectness_logits"][2].shape == (0,)
    for position in GOOD:
        boxes, logits = loaded["boxes"][position], loaded["objectness_logits"][position]
        assert boxes.dtype == logits.dtype == np.float32 and boxes.flags.writeable
        assert np.array_equal(boxes[logits.argsort()[::-1]], store[position].boxes)
    # Any other name would tie the file to this NumPy, or to regionmill.
    imported = {name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"}
    assert imported == {"numpy ndarray", "builtins bytearray"}


def test_ids_from_file_names(store, tmp_path):
    voc = store_of(tmp_path / "v.zarr", [random_proposals()] * 2, ["2007_000033.jpg", "000005.jpg"])
    for ids, expected in {"stem": ["2007_000033", "000005"], "digits": [2007000033, 5]}.items():
        out = export(voc, tmp_path / "p.pkl", "--format", "detectron2", "--ids", ids)
        assert pickle.loads(out.read_bytes())["ids"] == expected
    with pytest.raises(RegionmillError, match=r"a/1\.jpg and b/1\.jpg would have the same id"):
        regionmill.export(store, tmp_path / "q.pkl", "detectron2", ids="stem")


def test_mmdet_is_keyed_by_last_folder_and_file(store, tmp_path):
    loaded = pickle.loads(export(store, tmp_path / "p.pkl", "--format", "mmdet").read_bytes())
    assert list(loaded) == KEYS
    assert np.array_equal(loaded["b/1.jpg"]["bboxes"], store["b/1.jpg"].boxes)
    assert np.array_equal(loaded["b/1.jpg"]["scores"], store["b/1.jpg"].scores)
    assert loaded["a/bad.jpg"]["bboxes"].shape == (0, 4)

    flat = store_of(tmp_path / "f.zarr", [random_proposals()] * 2, ["1.jpg", "x/y/1.jpg"])
    out = export(flat, tmp_path / "f.pkl", "--format", "mmdet")
    assert list(pickle.loads(out.read_bytes())) == ["nowhere/1.jpg", "y/1.jpg"]
    twins = store_of(tmp_path / "t.zarr", [random_proposals()] * 2, ["a/y/1.jpg", "b/y/1.jpg"])
    with pytest.raises(RegionmillError, match=r"a/y/1\.jpg and b/y/1\.jpg"):
        regionmill.export(twins, tmp_path / "t.pkl", "mmdet")


def test_sa1b_has_a_file_per_image(store, tmp_path):
    out = export(store, tmp_path / "sa", "--format", "sa1b")
    assert written(out).keys() == {
        "a/1.json",
        "a/2.json",
        "b/1.json",
        'b/é "x".json',
        "index.jsonl",
    }
    loaded = json.loads((out / "b/1.json").read_text())
    assert loaded["image"] == {"image_id": 3, "file_name": "b/1.jpg", "width": 53, "height": 37}
    assert np.array_equal(decoded(loaded["annotations"]), store[3].masks())
    ious = [entry["predicted_iou"] for entry in loaded["annotations"]]
    assert ious == store[3].predicted_iou.tolist()


@pytest.mark.parametrize("regions", [3, 300])
def test_label_maps_are_the_partitions(store, tmp_path, regions):
    out = export(store, tmp_path / "maps", "--format", "labelmap", "--regions", regions)
    for row in index_rows(out / "index.jsonl")[1:]:
        assert np.array_equal(Image.open(out / row["name"]), store[row["key"]].partition(regions))


def test_files_never_collide_or_leave_the_folder(tmp_path):
    keys = [
        "a.jpg",
        "a.png",
        "A.JPG",
        "../up.jpg",
        f"{tmp_path}/far.jpg",
        "s3://b/c.jpg",
        "b/c.jpg",
    ]
    store = store_of(tmp_path / "s.zarr", [random_proposals(i) for i in range(len(keys))], keys)
    out = export(store, tmp_path / "maps", "--format", "labelmap")
    assert {path.name for path in tmp_path.iterdir()} == {"s.zarr", "maps"}
    assert len({name.casefold() for name in written(out)}) == len(keys) + 1
    for row in index_rows(out / "index.jsonl")[1:]:
        assert np.array_equal(Image.open(out / row["name"]), store[row["key"]].partition(16))


def test_filters_apply_before_top_k(store, tmp_path):
    out = export(store, tmp_path / "r.json", "--top-k", 2, "--max-area", 0.5, "--mask-nms", 0.3)
    expected = [store[i].filter(max_area=0.5, mask_nms=0.3)[:2].rles() for i in GOOD]
    assert [r["segmentation"] for r in json.loads(out.read_text())] == sum(expected, [])  # noqa: RUF017


@pytest.mark.parametrize("format", WITHOUT_PIXELS)
def test_filters_that_keep_nothing_leave_a_readable_export(store, tmp_path, format):
    out = export(store, tmp_path / "out", "--format", format, "--min-side", 1000)
    count = {
        "coco": lambda: len(json.loads(out.read_text())),
        "coco-dataset": lambda: len(COCO(out).anns),
        "parquet": lambda: len(pytest.importorskip("pandas").read_parquet(out)),
        "detectron2": lambda: sum(map(len, pickle.loads(out.read_bytes())["boxes"])),
        "mmdet": lambda: len(pickle.loads(out.read_bytes())["a/1.jpg"]["bboxes"]),
        "sa1b": lambda: len(json.loads((out / "a/1.json").read_text())["annotations"]),
        "labelmap": lambda: np.count_nonzero(Image.open(out / "a/1.png")),
    }
    assert count[format]() == 0


@pytest.mark.parametrize("made", ["stored", "upright"])
def test_each_export_is_in_its_consumers_frame(tmp_path, made):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "in").mkdir()
    Image.fromarray(scene(size=(21, 34))[0]).save(tmp_path / "in/x.jpg", exif=exif)
    source = open_source(tmp_path / "in")
    store = store_from(tmp_path / "s.zarr", source, GridProposer(orientation=made))
    stored = np.rot90(store[0].masks(), int(made == "upright"), (1, 2))
    upright = np.rot90(stored, -1, (1, 2))
    rows, cols = np.nonzero(upright[0])
    box = [cols.min(), rows.min(), cols.max() + 1, rows.max() + 1]
    out = {name: export(store, tmp_path / name, "--format", name) for name in command.FORMATS}

    assert stored.shape[1:] == (21, 34)
    assert np.array_equal(decoded(json.loads(out["coco"].read_text())), stored)
    assert np.array_equal(np.array(Image.open(out["labelmap"] / "x.png")) == 1, stored[0])
    for path in (out["coco-dataset"], out["sa1b"] / "x.json"):
        assert np.array_equal(decoded(json.loads(path.read_text())["annotations"]), upright)
    assert pickle.loads(out["detectron2"].read_bytes())["boxes"][0][0].tolist() == box
    assert pickle.loads(out["mmdet"].read_bytes())["in/x.jpg"]["bboxes"][0].tolist() == box
    asked = export(store, tmp_path / "asked", "--orientation", "upright")
    assert np.array_equal(decoded(json.loads(asked.read_text())), upright)
    fitted = export(store, tmp_path / "fitted", "--truth", out["coco-dataset"])
    assert np.array_equal(decoded(json.loads(fitted.read_text())), upright)
    assert index.read(str(fitted)).rows == (index.Row("x.jpg", 0, "upright", exif=6),)
    assert np.array_equal(Image.open(out["yolo"] / "images/train/x.jpg").size, upright.shape[:0:-1])
    assert Image.open(out["crops"] / "x_0.jpg").size == (box[2] - box[0], box[3] - box[1])
    with pytest.raises(RegionmillError, match=r"x\.jpg: is 34x21, but in the truth 53x37"):
        truth = truth_file(tmp_path / "gt.json", store, {"x.jpg": 1})
        regionmill.export(store, tmp_path / "wrong", truth=truth)


def test_a_shards_results_file_is_a_json_list(tmp_path):
    found = random_proposals(count=3)
    url = str(tmp_path / "shard.json")
    coco.write_results(url, [coco.results(found[:n], n, 7) for n in (0, 2, 0, 1)])
    results = json.loads(Path(url).read_text())
    assert [(r["image_id"], r["category_id"]) for r in results] == [(2, 7), (2, 7), (1, 7)]
    coco.write_results(url, [])
    assert json.loads(Path(url).read_text()) == []


XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF><rdf:Description tiff:Orientation="%d"/>'
    "</rdf:RDF></x:xmpmeta>"
)


@pytest.mark.parametrize("turn", [3, 6])
def test_mmdet_boxes_are_in_the_frame_that_opencv_reads(tmp_path, turn):
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:8, 12:24] = 255  # GridProposer's first proposal
    exif = Image.Exif()
    exif[0x0112] = turn
    (tmp_path / "in").mkdir()
    for extension in ("jpg", "png", "avif"):
        Image.fromarray(pixels).save(tmp_path / f"in/exif.{extension}", exif=exif)
    for extension in ("jpg", "webp"):
        Image.fromarray(pixels).save(tmp_path / f"in/xmp.{extension}", xmp=(XMP % turn).encode())
    store = store_from(tmp_path / "s.zarr", open_source(tmp_path / "in"))
    assert {store.record(key).exif for key in store.keys} == {turn}

    loaded = pickle.loads(export(store, tmp_path / "p.pkl", "--format", "mmdet").read_bytes())
    for name, found in loaded.items():
        if (seen := cv2.imread(str(tmp_path / name))) is not None:  # not every build reads AVIF
            x0, y0, x1, y1 = found["bboxes"][0].astype(int)
            assert seen[y0:y1, x0:x1].mean() > 200, name
