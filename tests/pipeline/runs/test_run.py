"""`run` and `graph` as users call them."""

import json
import re
import shutil
import sys
import tarfile

import dask
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from threadpoolctl import threadpool_info, threadpool_limits

import regionmill
from regionmill import cli
from regionmill.errors import RegionmillError
from regionmill.methods import METHODS
from regionmill.pipeline.evaluate import evaluate
from regionmill.pipeline.status import describe, status
from regionmill.pipeline.summary import Summary, TooManyFailed
from regionmill.proposer import Proposer
from regionmill.storage.sources import tars
from regionmill.storage.store.image import NoProposals
from regionmill.storage.store.layout import shard_size
from tests.helpers import scene
from tests.scripted import ROOT, SIZE, finished
from tests.stores import contents, results_in, write_images


@pytest.fixture
def masks(tmp_path):
    (folder := tmp_path / "masks").mkdir()
    for number in range(1, 50):
        Image.fromarray(scene(number, SIZE)[1]).save(folder / f"{number:03}.png")
    return folder


def test_run_graph_and_propose_agree(tmp_path):
    folder = write_images(tmp_path / "images", 3, size=(60, 80))
    expected = [regionmill.propose(path, "gls", 40) for path in sorted(folder.iterdir())]
    delayed = regionmill.graph(folder, "gls", 40)
    assert list(dask.compute(*delayed, scheduler="sync")) == expected
    stages = {dask.utils.key_split(key) for key in delayed[0].dask}

    summary = regionmill.run(folder, tmp_path / "s.zarr", method="gls", top_k=40)
    assert list(regionmill.open(tmp_path / "s.zarr")) == expected
    timed = summary.store.stage_seconds().keys() - {"decode", "compress"}
    assert len(timed) >= 5 and timed <= stages


def test_a_script_without_a_main_guard_and_inside_an_event_loop(images, store, undisturbed, script):
    (program := script.folder / "program.py").write_text(f"""
import asyncio, sys
sys.path.insert(0, ".")
import regionmill, regionmill.proposer, tests.scripted
print("the script runs")
proposer = tests.scripted.ScriptedProposer({str(script.folder)!r})
regionmill.proposer.Proposer.load = lambda _: proposer

async def cell():  # a notebook runs its cells so
    print(regionmill.run({str(images)!r}, {str(store)!r}, workers=2))

asyncio.run(cell())
""")
    code, output = finished([sys.executable, program])
    assert code == 0 and output.count("the script runs") == 1, output
    assert "48 done, 0 failed" in output and "\r" not in output
    assert contents(store) == undisturbed.store


def test_a_resumed_run_takes_its_settings_from_the_store_and_scores_every_image(
    run, own_images, store, masks, script, tmp_path
):
    (own_images / "006.png").write_bytes(b"")
    assert run(own_images, store, top_k=5, part=(1, 2)).done == 24
    moved = own_images.rename(tmp_path / "moved")
    summary = run(moved, store, truth=masks, coco=tmp_path / "rle")
    assert sorted(script.calls()) == [number for number in range(48) if number != 6]
    assert {len(summary.store[position]) for position in (0, 3)} == {5}
    assert summary.recall == evaluate(store, masks)
    counts = ("objects", "failed_images", "images_without_truth", "truth_without_images")
    assert [summary.recall[name] for name in counts] == [94, 1, 1, 2]
    assert evaluate(tmp_path / "rle", masks)["mask"] == summary.recall["mask"]
    assert "ABO" in str(summary)
    assert summary.store.image_bytes(3) == (moved / "003.png").read_bytes()


def test_bad_files_are_recorded_and_only_unreadable_ones_are_tried_again(
    run, own_images, store, script, tmp_path
):
    whole = (own_images / "002.png").read_bytes()
    (own_images / "001.png").write_bytes(b"")
    (own_images / "002.png").write_bytes(whole[:200])
    (own_images / "004.png").rename(tmp_path / "away.png")
    (own_images / "004.png").symlink_to(tmp_path / "mount.png")
    summary = run(own_images, store, coco=tmp_path / "rle")
    assert summary.failed == {
        "001.png": "empty file",
        "002.png": "truncated file",
        "004.png": "cannot read: No such file or directory",
    }
    with pytest.raises(NoProposals, match="truncated file"):
        summary.store["002.png"]
    state = status(store)
    assert (state["total"], state["done"], state["remaining"]) == (48, 45, 0)
    assert "1 failed: empty file\n  001.png" in describe(str(store), state)

    (tmp_path / "away.png").rename(tmp_path / "mount.png")
    script.forget()
    assert list(run(own_images, store, coco=tmp_path / "rle").failed) == ["001.png", "002.png"]
    assert script.calls() == [4]
    results = [
        entry for data in results_in(tmp_path / "rle").values() for entry in json.loads(data)
    ]
    assert {entry["image_id"] for entry in results} == set(range(48)) - {1, 2}


def test_rle_files_have_the_truths_ids_and_the_stored_frame(run, tmp_path, store):
    folder, exif = tmp_path / "images", Image.Exif()
    folder.mkdir()
    exif[0x0112] = 6
    Image.fromarray(scene(0, (30, 50))[0]).save(folder / "turned.jpg", exif=exif)
    truth = {
        "images": [{"id": 77, "file_name": "turned.jpg", "height": 30, "width": 50}],
        "annotations": [{"id": 1, "image_id": 77, "category_id": 9, "bbox": [1, 1, 9, 9]}],
        "categories": [{"id": 9, "name": "disc"}],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    summary = run(
        folder, store, truth=tmp_path / "truth.json", coco=tmp_path / "rle", orientation="upright"
    )
    assert "With an EXIF orientation: 1, turned upright." in str(summary)
    (results,) = map(json.loads, results_in(tmp_path / "rle").values())
    assert {(entry["image_id"], entry["category_id"]) for entry in results} == {(77, 9)}
    found = np.rot90(coco_mask.decode([entry["segmentation"] for entry in results]), -1)
    np.testing.assert_array_equal(found.transpose(2, 0, 1), summary.store[0].masks())
    assert summary.store.entry(0).image_id == 77
    run(folder, store, coco=tmp_path / "again")
    assert results_in(tmp_path / "again") == results_in(tmp_path / "rle")


def test_a_rerun_does_not_read_through_unchanged_tars(run, images, store, tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(images, "images")
    run(tmp_path / "a.tar", store, part=(0, 2))
    monkeypatch.setattr(tars, "members", lambda *_: pytest.fail("scanned again"))
    assert run(tmp_path / "a.tar", store).done == 48


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{tmp}/missing {tmp}/new", "no such file or folder"),
        ("{tmp}/empty {tmp}/new", "no images found"),
        ("{images} {tmp}/new --truth {tmp}/other", "matches no image"),
        ("{images} {tmp}/new --truth {tmp}/small", "000.png"),
        ("{images} {tmp}/new --split val", "split"),
        ("{images} {tmp}/new --workers 0", "at least 1"),
        ("{images} {tmp}/new --coco {tmp}/other", "holds 'x.png'"),
        ("{images} {tmp}/new --coco {tmp}/other/x.png", "Not a directory"),
        ("{images} {tmp}/new --coco {tmp}/new/rle", "separate folders"),
        ("{images} {tmp}/other", "is not a store, and holds 'x.png'"),
        ("{images} {tmp}/other/x.png", "is a file, and a store is a folder"),
        ("{images} {tmp}/s.zarr --top-k 7", "top_k 1000, not 7"),
        ("{images} {tmp}/s.zarr --method gls", "method fast, not gls"),
        (
            "{tmp}/other {tmp}/s.zarr",
            "1 added (x.png), 48 removed (000.png, 001.png, 002.png, ...)",
        ),
    ],
)
def test_refusals_are_one_line_and_change_nothing(
    run, images, undisturbed, tmp_path, capsys, arguments, message
):
    shutil.copytree(undisturbed.path, tmp_path / "s.zarr")
    (tmp_path / "empty").mkdir()
    for name in ("other/x.png", "small/000.png"):
        (tmp_path / name).parent.mkdir()
        Image.fromarray(np.eye(5, dtype=np.uint8)).save(tmp_path / name)
    before = contents(tmp_path)
    assert cli.main(["run", *arguments.format(tmp=tmp_path, images=images).split()]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert contents(tmp_path) == before


def test_an_unquoted_pattern_gets_a_hint(images, store, capsys):
    with pytest.raises(SystemExit):
        cli.main(["run", *map(str, sorted(images.iterdir())), str(store)])
    error = capsys.readouterr().err
    assert "47 too many" in error and "in quotes" in error


def test_the_summary_and_the_status_tell_the_filters_and_what_was_left_out(run, own_images, store):
    (own_images / "raw.dng").write_bytes(b"")
    summary = run(own_images, store, box_nms=0.7, part=(0, 16))
    assert "passed over 'raw.dng'" in str(summary)
    for text in (str(summary), describe("", status(store))):
        assert "resolution 512, box_nms 0.7" in text


def test_a_lost_mount_exits_non_zero(run, images, store, tmp_path, capsys):
    lines = [images / "000.png", *(f"gone/{number}.png" for number in range(11))]
    (tmp_path / "list.txt").write_text("\n".join(map(str, lines)))
    assert cli.main(["run", str(tmp_path / "list.txt"), str(store)]) == 1
    printed = capsys.readouterr()
    assert "1 done, 11 failed" in printed.out and "gone/0.png: cannot read" in printed.err
    assert cli.main(["run", str(tmp_path / "list.txt"), str(store), "--max-failed", "95%"]) == 0


@pytest.mark.parametrize(
    ("done", "failed", "max_failed", "passes"),
    [
        (1, 10, None, True),
        (0, 1, None, False),
        (0, 0, None, True),  # a part without shards
        (1000, 11, None, False),
        (1980, 20, None, True),
        (99, 1, 0, False),
        (99, 2, 1, False),
        (1, 99, 1.0, True),
    ],
)
def test_how_many_may_fail(done, failed, max_failed, passes):
    summary = Summary(None, done, failed, 0, 1.0)
    if passes:
        summary.check(max_failed)
    else:
        with pytest.raises(TooManyFailed):
            summary.check(max_failed)


def test_the_tasks_of_a_graph_multiply_on_one_thread(images, monkeypatch):
    def threads(pixels):
        return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    monkeypatch.setattr(Proposer, "__call__", lambda _, pixels, stage, size: stage(threads)(pixels))
    with threadpool_limits(2, "blas"):
        assert regionmill.graph(images, "gls")[0].compute(scheduler="sync") == 1


def test_graph_names_a_bad_file(own_images):
    (own_images / "001.png").write_bytes(b"")
    with pytest.raises(RegionmillError, match=r"001\.png: empty file"):
        regionmill.graph(own_images, "gls")[1].compute(scheduler="sync")


def test_the_example_of_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "photos", 1)
    page = (ROOT / "docs" / "guarantees.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["summary"].done == 1


@pytest.mark.parametrize("method", METHODS)
def test_shards_are_many_for_a_small_corpus_and_few_for_imagenet(method):
    for images, least in ((1, 1), (15, 15), (31, 16), (1000, 16), (8192, 256)):
        assert images / shard_size(images, method) >= least
    assert 5 * 1_281_167 / shard_size(1_281_167, method) < 49_000  # with failures in every shard


def test_shards_shrink_as_the_resolution_grows():
    assert shard_size(10**6, "fast", 3072) * 36 <= shard_size(10**6, "fast")


def test_a_list_of_paths_and_the_summary_of_images_that_were_much_shrunk(run, tmp_path, store):
    paths = sorted(write_images(tmp_path / "large", 2, size=(150, 400)).iterdir())
    summary = run(paths, store, resolution=128)
    assert summary.store.keys == list(map(str, paths))
    assert summary.store.settings["resolution"] == 128
    assert "shrunk more than threefold" in str(summary) and "--resolution" in str(summary)
    assert "under about 47 pixels wide" in str(summary)
    assert "shrunk" not in str(run(paths, tmp_path / "other.zarr", resolution=200))
