import json
import multiprocessing
import pickle
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import psutil
import pytest
import zarr

import regionmill
from regionmill.errors import RegionmillError
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage.sources import open_source
from regionmill.storage.store.image import NoProposals
from regionmill.storage.store.manifest import DamagedStore
from regionmill.storage.store.records import Status
from tests.helpers import random_proposals
from tests.servers import WebServer
from tests.stores import store_from, store_of, write_images


def assert_same(found, expected):
    assert found.size == expected.size
    for name in ("boxes", "scores", "predicted_iou", "objectness", "areas"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    assert_same_masks(found.label_map.cells, found.bits, expected)


def assert_same_masks(cells, bits, expected):
    """However the labels are numbered, each pair of them on one cell is in the same proposals."""
    assert cells.shape == expected.label_map.cells.shape
    pairs = np.unique(cells.astype(np.uint32) << 16 | expected.label_map.cells)
    members = np.unpackbits(bits, axis=1, bitorder="little")
    np.testing.assert_array_equal(members[:, pairs >> 16], expected.members[:, pairs & 0xFFFF])


@pytest.fixture
def results():
    return [random_proposals(seed) for seed in range(10)]


@pytest.fixture
def store(tmp_path, results):
    return store_of(tmp_path / "s.zarr", results)


@pytest.mark.parametrize("seed", range(12))
def test_any_results_come_back_from_the_reader_and_from_bare_zarr(tmp_path, seed):
    rng = np.random.default_rng(seed)
    top_k = [None, 1, 30, 1500][seed % 4]
    results = []
    for index in range(rng.integers(1, 7)):
        cells = tuple(rng.choice([1, 7, 256, 300], 2).tolist())
        size = tuple(side + int(rng.integers(0, 3000)) for side in cells)
        count = rng.choice([0, 1, top_k or 2048, rng.integers(top_k or 2048)])
        superpixels = int(rng.choice([1, 8, 9, 1100]))
        proposals = random_proposals(seed + index, size, cells, superpixels, count)
        results.append(proposals if rng.random() < 0.8 else f"cause {index} é")
    keys = [f"{'ü/ ' * rng.integers(9)}{index}" for index in range(len(results))]
    store = store_of(tmp_path / "s", results, keys, int(rng.integers(1, 5)), top_k=top_k)

    assert store.keys == keys
    whole = [image for shard in range(store.shard_count) for image in store.shard(shard)]
    root = zarr.open_group(tmp_path / "s", mode="r")
    for index, expected in enumerate(results):
        assert root["keys"][index].tobytes().rstrip(b"\0").decode() == keys[index]
        assert root["key_hashes"][index, 0] == zlib.crc32(keys[index].encode())
        if isinstance(expected, str):
            assert store.failures()[keys[index]] == whole[index].record.cause == expected
            assert root["causes"][index].tobytes().rstrip(b"\0").decode() == expected
            continue
        for found in (store[index], store[keys[index]], whole[index].proposals):
            assert_same(found, expected)
        for top_k in (0, 1, 200, 10**6):
            assert_same(store.image(index).first(top_k), expected[:top_k])
        assert root["info"][index, :5].tolist() == [1, *expected.size, 1, len(expected)]
        count, height, width, row_bytes = root["info"][index, 4:8].tolist()
        cells = root["labels"][index, : height * width].reshape(height, width)
        bits = root["bits"][index, : count * row_bytes].reshape(count, row_bytes)
        assert_same_masks(cells, bits, expected)
        boxes = root["boxes"][index, : 6 * len(expected)].reshape(-1, 6)
        np.testing.assert_array_equal(boxes[:, :4], expected.boxes)


def test_keys_behave_as_a_list(tmp_path):
    keys = [f"n{index % 7}/{index}.jpg" for index in range(3000)] + ["plumless", "buckeroo"]
    assert zlib.crc32(b"plumless") == zlib.crc32(b"buckeroo")
    store = store_of(tmp_path / "s", ["bad"] * len(keys), keys, shard_size=2048)
    assert list(store.keys) == keys
    for part in (slice(250, 260), slice(None, None, -300), slice(5, 2), slice(-3, None), -1, 256):
        assert store.keys[part] == keys[part]
    assert [store.position(key) for key in keys[-3:]] == [2999, 3000, 3001]
    assert [store.position(key) for key in keys[-300:]] == list(range(2702, 3002))  # by bisection
    assert "n0/0.jpg" in store and "n0/0" not in store.keys
    with pytest.raises(KeyError, match=r"no image has the key 'n0/0'"):
        store["n0/0"]
    with pytest.raises(IndexError):
        store[3002]


def test_a_failed_or_unfinished_image_raises_its_cause(tmp_path, results):
    store = store_of(tmp_path / "s", [*results[:3], "truncated file", *results[4:]], skip=[1])
    with pytest.raises(NoProposals, match=r"003\.png.*truncated file"):
        store["003.png"]
    with pytest.raises(NoProposals, match=r"005\.png.*not done yet"):
        store[5]
    assert store.statuses().tolist() == [1, 1, 1, 2, 0, 0, 0, 0, 1, 1]
    assert [image.record.status for image in store.shard(1)] == [Status.PENDING] * 4
    assert_same(store[np.int64(-1)], results[-1])


def test_boxes_are_read_without_the_masks(store, results, tmp_path):
    (tmp_path / "s.zarr/labels/c.0.0").unlink()
    np.testing.assert_array_equal(store[0][:5].boxes, results[0].boxes[:5])
    np.testing.assert_array_equal(store.shard(0, masks=False)[1].proposals.areas, results[1].areas)
    with pytest.raises(DamagedStore, match=r"labels/c\.0\.0: is missing"):
        store[0].mask(0)


@pytest.mark.parametrize("name", ["boxes", "labels", "bits", "info", "keys"])
def test_damage_never_reads_as_proposals(store, results, tmp_path, name):
    path = tmp_path / "s.zarr" / name / "c.0.0"
    good = path.read_bytes()
    flips = [good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in range(0, len(good), 7)]
    for bad in [b"", good[:9], good[:-1], bytes(len(good)), *flips]:
        path.write_bytes(bad)
        if name != "keys":
            with pytest.raises(DamagedStore):
                [image.proposals.bits for image in store.shard(0)]
        for index in range(4):
            try:
                assert_same(store[f"{index:03}.png"], results[index])
            except DamagedStore:
                continue


def test_a_mixture_of_two_writers_files_is_exposed(store, tmp_path):
    (tmp_path / "s.zarr/bits/c.0.0").write_bytes((tmp_path / "s.zarr/bits/c.1.0").read_bytes())
    with pytest.raises(DamagedStore, match="does not match"):
        store[0].masks()


def test_images_are_found_under_a_new_root_and_refused_when_changed(tmp_path):
    folder = write_images(tmp_path / "images", 3)
    store = store_from(tmp_path / "s", open_source(folder))
    assert store.image_bytes(1) == (folder / "001.png").read_bytes()
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(RegionmillError, match="new root"):
        store.image_bytes(1)
    store = regionmill.open(tmp_path / "s", root=moved)
    assert store.image_bytes("001.png") == (moved / "001.png").read_bytes()
    (moved / "001.png").write_bytes((moved / "002.png").read_bytes())
    with pytest.raises(RegionmillError, match=r"001\.png.*has changed"):
        store.image_bytes(1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_store_that_was_read_works_in_other_processes(store, results, method):
    handles = psutil.Process().num_fds()
    assert_same(pickle.loads(pickle.dumps(store))["007.png"], results[7])
    assert psutil.Process().num_fds() <= handles
    with warnings.catch_warnings(action="ignore"):
        pool = multiprocessing.get_context(method).Pool(1)
    with pool:
        assert_same(pool.apply(store.__getitem__, ["002.png"]), results[2])


def test_reading_imports_neither_dask_nor_onnx_runtime(store):
    code = (
        f"import sys, regionmill; regionmill.open({store.url!r})[0].bits;"
        "assert not {'dask', 'distributed', 'onnxruntime', 'zarr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_is_no_store_of_ours_is_named(store, tmp_path):
    with pytest.raises(RegionmillError, match="no store here"):
        regionmill.open(tmp_path / "missing")
    zarr.create_group(tmp_path / "other.zarr")
    with pytest.raises(RegionmillError, match="not a regionmill store"):
        regionmill.open(tmp_path / "other.zarr")
    root = json.loads((tmp_path / "s.zarr/zarr.json").read_text())
    root["attributes"]["regionmill"]["format_version"] += 1
    (tmp_path / "s.zarr/zarr.json").write_text(json.dumps(root))
    with pytest.raises(RegionmillError, match="needs a newer regionmill"):
        regionmill.open(store.url)


@pytest.mark.parametrize("made_by", ["format 1", "format 2"])
@pytest.mark.parametrize(
    "change",
    [
        {"shard_size": 0},
        {"shard_size": 3},
        {"count": "5"},
        {"count": 4},
        {"count": 300},
        {"count": True},
        {"arrays": []},
        {"settings": None},
        {"settings": {"top_k": "all"}},
        {"origin": {}},
        {"fingerprint": None},
        {"category_id": []},
        {"format_version": "2"},
    ],
    ids=str,
)
def test_damaged_root_metadata_is_named(store, tmp_path, made_by, change):
    fixture = Path(__file__).parents[1] / "fixtures/store-v1/s.zarr"
    root = json.loads(
        Path(fixture if made_by == "format 1" else store.url, "zarr.json").read_text()
    )
    root["attributes"]["regionmill"] |= change
    Path(store.url, "zarr.json").write_text(json.dumps(root))
    with pytest.raises(DamagedStore, match=r"zarr\.json: is damaged"):
        regionmill.open(store.url)


def test_xarray_opens_a_store(store):
    dataset = pytest.importorskip("xarray").open_zarr(store.url, consolidated=False)
    assert dataset.sizes["image"] == 10
    assert dataset["info"][:, 0].values.tolist() == [1] * 10


def test_a_large_label_map_with_objectness_and_exact_areas(tmp_path):
    cells = (np.arange(2340 * 3072) // 111).reshape(2340, 3072)
    bits = np.random.default_rng(0).integers(256, size=(40, 8095), dtype=np.uint8)
    label_map = LabelMap.stretched(cells % 64760, (7001, 9001))
    expected = Proposals(label_map, bits, 1 / np.arange(1, 41), None, np.linspace(0, 1, 40))
    found = store_of(tmp_path / "s", [expected], resolution=3072, top_k=None)[0]
    assert (expected.areas != expected.areas.astype(np.float32)).any()
    assert_same(found, expected)


def test_a_store_on_a_web_server_is_done_and_an_image_takes_four_requests(tmp_path):
    results = [random_proposals(seed, (300, 400), (300, 400), 1500, 1000) for seed in range(3)]
    store_of(tmp_path / "s", [*results, "bad"], shard_size=2)
    with WebServer(tmp_path) as server:
        store = regionmill.open(f"{server.url}/s")
        assert store.statuses().tolist() == [1, 1, 1, 2] and store.failures() == {"003.png": "bad"}
        assert_same(store.shard(0)[1].proposals, results[1])
        server.requests.clear()
        assert_same(store.image(2, masks=True).proposals, results[2])
        assert len(server.requests) == 4
