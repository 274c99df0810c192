"""Where an export goes, what it may replace, and who writes it."""

import json
import shutil

import pytest

import regionmill
from regionmill import RegionmillError, cli
from regionmill.storage.exports import index, space
from tests.exports.helpers import GOOD, KEYS, export, index_rows, truth_file, written
from tests.helpers import random_proposals
from tests.stores import store_of


@pytest.mark.parametrize("format", ["coco-dataset", "parquet", "sa1b"])
def test_workers_write_the_same_bytes(store, tmp_path, format):
    for workers in (1, 2):
        export(store, tmp_path / f"w{workers}/out", "--format", format, "--workers", workers)
    assert written(tmp_path / "w1") == written(tmp_path / "w2")


def test_an_unfinished_store_is_refused_unless_asked_for(tmp_path):
    store = store_of(tmp_path / "s.zarr", [random_proposals()] * 4, shard_size=2, skip=[0])
    with pytest.raises(RegionmillError, match=r"2 of 4 images are not done.*--partial"):
        regionmill.export(store, tmp_path / "r.json")
    results = json.loads(export(store, tmp_path / "r.json", "--partial").read_text())
    assert {entry["image_id"] for entry in results} == {2, 3}


@pytest.mark.parametrize("format", ["coco", "sa1b"])
def test_only_its_own_output_is_replaced(store, tmp_path, format):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/truth.json").write_text("precious")
    other = store_of(tmp_path / "other.zarr", [random_proposals()])
    export(other, tmp_path / "others", "--format", format)
    export(store, tmp_path / "maps", "--format", "labelmap")
    before = written(tmp_path)
    for taken in ("mine", "mine/truth.json", "others", "maps", "s.zarr", "s.zarr/zarr.json"):
        with pytest.raises(RegionmillError, match=taken):
            regionmill.export(store, tmp_path / taken, format)
    assert written(tmp_path) == before

    export(store, tmp_path / "once/out", "--format", format, "--top-k", 1)
    export(store, tmp_path / "twice/out", "--format", format)
    export(store, tmp_path / "twice/out", "--format", format, "--top-k", 1)
    assert written(tmp_path / "twice") == written(tmp_path / "once")


def test_a_failure_midway_leaves_the_earlier_export_and_no_debris(store, tmp_path, monkeypatch):
    out = export(store, tmp_path / "out/r.json", "--top-k", 1)
    before = written(out.parent)
    whole_shard = regionmill.Store.shard

    def shard(self, number, **options):
        if number == 2:
            raise KeyboardInterrupt
        return whole_shard(self, number, **options)

    monkeypatch.setattr(regionmill.Store, "shard", shard)
    assert cli.main(["export", store.url, str(out)]) == 130
    assert written(out.parent) == before and len(list(out.parent.iterdir())) == 2

    folder = tmp_path / "sa"
    assert cli.main(["export", store.url, str(folder), "--format", "sa1b"]) == 130
    assert not index_rows(folder / "index.jsonl")[0]["finished"]
    monkeypatch.undo()
    assert index_rows(export(store, folder, "--format", "sa1b") / "index.jsonl")[0]["finished"]


def test_a_killed_exports_leftovers_are_removed_but_not_anothers(store, tmp_path):
    for name in ("r", "r.json"):
        (tmp_path / f"out/.{name}.x1_y.sections").mkdir(parents=True)
        (tmp_path / f"out/.{name}.0123456789ab.partial").touch()
    export(store, tmp_path / "out/r")
    left = {path.name for path in (tmp_path / "out").glob(".*")}
    assert left == {".r.json.x1_y.sections", ".r.json.0123456789ab.partial"}


def test_a_small_disk_is_refused_before_anything_is_written(store, tmp_path, monkeypatch):
    size = export(store, tmp_path / "r.json").stat().st_size
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(0.9 * size)))
    with pytest.raises(RegionmillError, match="but its disk has"):
        regionmill.export(store, tmp_path / "new/r.json")
    assert not (tmp_path / "new").exists()
    assert "to write" in space.require(str(tmp_path / "new"), size // 2)


def test_exports_go_to_urls(store, tmp_path):
    import fsspec

    url = f"memory://{tmp_path.name}/r.json"
    regionmill.export(store, url)
    with fsspec.open(url) as file:
        assert file.read() == export(store, tmp_path / "r.json").read_bytes()


def test_the_index_names_the_failed_images_and_only_its_own_file(store, tmp_path):
    out = export(store, tmp_path / "r.json")
    found = index.read(str(out))
    assert (found.failed, found.finished, found.orientation) == (["a/bad.jpg"], True, "stored")
    assert [(row.key, row.image_id) for row in found.rows] == [(KEYS[i], i) for i in GOOD]

    exported = out.read_bytes()
    for mine in (b"[]", exported + b" ", exported.replace(b"score", b"SCORE")):
        out.write_bytes(mine)
        assert index.read(str(out)) is None
        with pytest.raises(RegionmillError, match="edited or replaced"):
            regionmill.export(store, out)
        assert out.read_bytes() == mine


def test_one_changed_character_in_the_middle_of_a_file_is_never_lost(tmp_path):
    store = store_of(tmp_path / "s.zarr", [random_proposals(count=1000)])
    out = export(store, tmp_path / "r.json")
    data = out.read_bytes()
    middle = len(data) // 2
    assert middle > 1 << 16
    out.write_bytes(
        data[:middle] + data[middle:].replace(b'"category_id":1', b'"category_id":2', 1)
    )
    with pytest.raises(RegionmillError, match="edited or replaced"):
        regionmill.export(store, out)


def test_a_name_with_a_slash_at_its_end_is_never_a_file(store, tmp_path):
    with pytest.raises(RegionmillError, match=r"names a folder.*yolo, crops, sa1b, labelmap"):
        regionmill.export(store, f"{tmp_path}/out/")
    export(store, f"{tmp_path}/out/", "--format", "sa1b")
    assert (tmp_path / "out/a/1.json").exists()


def test_a_folder_exported_again_holds_only_the_new_export_and_the_users_files(store, tmp_path):
    truth = truth_file(tmp_path / "gt.json", store, {"a/1.jpg": 41})
    out = export(store, tmp_path / "sa", "--format", "sa1b")
    (out / "a/notes.json").write_text("mine")
    export(store, out, "--format", "sa1b", "--truth", truth)
    assert written(out).keys() == {"a/1.json", "a/notes.json", "index.jsonl"}
    assert not (out / "b").exists()

    (out / "a/2.json").write_text("mine too")
    before = written(out)
    with pytest.raises(RegionmillError, match=r"a/2\.json: is not from the earlier export"):
        regionmill.export(store, out, "sa1b")
    assert written(out) == before


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("x.pkl", {}, "detectron2 or --format mmdet"),
        ("x.PKL", {"format": "coco"}, "writes a JSON file"),
        ("x.parquet", {"format": "coco-dataset"}, "--format parquet"),
        ("x.json", {"format": "mmdet"}, "writes a pickle file"),
        ("x.csv", {}, r"not a \.csv file: for a table.*\.parquet"),
        ("x.json.gz", {}, r"not a \.gz file"),
        ("x.json", {"polygons": True}, "--polygons is for --format coco-dataset"),
        ("x.parquet", {"background": False}, "--no-background is for --format crops"),
    ],
)
def test_a_name_or_switch_of_another_format_is_refused(store, tmp_path, name, options, said):
    with pytest.raises(RegionmillError, match=said):
        regionmill.export(store, tmp_path / name, **options)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("format", ["coco-dataset", "detectron2", "parquet", "sa1b"])
def test_a_dask_client_writes_the_same_bytes(store, tmp_path, format, client):
    regionmill.export(store, tmp_path / "there/out", format, client=client)
    regionmill.export(store, tmp_path / "here/out", format)
    assert written(tmp_path / "there") == written(tmp_path / "here")


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": False,
        "protocol": "tcp://",
    }
    with Client(n_workers=1, threads_per_worker=1, set_as_default=False, **options) as client:
        yield client
