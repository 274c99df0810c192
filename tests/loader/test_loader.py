import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from regionmill import (
    ProposalDataset,
    ProposalStream,
    RegionmillError,
    Resize,
)
from regionmill.loader.classes import class_folders
from regionmill.storage.images import as_pixels
from regionmill.storage.sources import open_source
from tests.loader.pictures import COUNT, chequered, write_tree
from tests.stores import store_from


def test_a_sample_is_the_image_with_its_proposals(store):
    dataset = ProposalDataset(store.url, top_k=5, masks=True)
    assert len(dataset) == COUNT and dataset.classes == ["cat", "dog", "owl"]
    sample, expected = dataset[9], store[9][:5]
    assert (sample["key"], sample["position"], sample["class_index"]) == ("dog/09.png", 9, 1)
    assert np.array_equal(sample["image"], chequered(9, (89, 111)))
    assert np.array_equal(sample["boxes"], expected.boxes)
    assert np.array_equal(sample["scores"], expected.scores)
    assert np.array_equal(sample["masks"], expected.masks())
    assert "masks" not in ProposalDataset(store)[-1]
    assert [sample["key"] for sample in pickle.loads(pickle.dumps(dataset))] == store.keys


def test_filters_are_those_of_propose(store):
    sample = ProposalDataset(store, top_k=3, min_side=21)[1]
    assert np.array_equal(sample["boxes"], store[1].filter(min_side=21)[:3].boxes)
    assert len(ProposalDataset(store, masks=True, min_side=99, view=Resize(8))[0]["masks"]) == 0
    with pytest.raises(RegionmillError, match="unknown filter 'min_size'"):
        ProposalDataset(store, min_size=3)


def test_awkward_files_give_the_pixels_that_the_run_saw(tmp_path, shared_data):
    store = store_from(tmp_path / "s.zarr", open_source(shared_data / "awkward"))
    for sample in ProposalDataset(store):
        assert np.array_equal(sample["image"], as_pixels(shared_data / "awkward" / sample["key"]))


@pytest.mark.parametrize(
    ("keys", "classes", "indices"),
    [
        (["b/1", "a/x/2", "a/y/3", "4"], ["a", "b"], [1, 0, 0, -1]),
        (["/data/train/b/1", "/data/train/a/2"], ["a", "b"], [1, 0]),
        (["all.tar/n2.tar/1", "all.tar/n1.tar/2"], ["n1", "n2"], [1, 0]),
        (["b.zip/1", "a.ZIP/2"], ["a", "b"], [1, 0]),
        (["cat/1", "cat/2"], ["cat"], [0, 0]),
        (["1", "2"], [], [-1, -1]),
    ],
)
def test_class_folders(keys, classes, indices):
    found, numbers = class_folders(keys)
    assert (found, numbers.tolist()) == (classes, indices)


@pytest.mark.parametrize("loader", [ProposalDataset, ProposalStream])
def test_failed_unfinished_moved_and_changed_images(tmp_path, loader):
    root = write_tree(tmp_path / "images")
    (root / "cat/00.png").write_bytes(b"")
    store = store_from(tmp_path / "s.zarr", open_source(root), skip=[2])
    with pytest.raises(RegionmillError, match=r"4 of 23 images are not done.*partial=True"):
        loader(store)

    def keys(**options):
        with pytest.warns(UserWarning, match="1 failed and 4 are not done"):
            return sorted(sample["key"] for sample in loader(store, partial=True, **options))

    assert keys() == store.keys[1:8] + store.keys[12:]
    moved = shutil.move(root, tmp_path / "moved")
    with pytest.raises(RegionmillError, match="give their new root"):
        keys()
    assert len(keys(root=moved)) == 18
    shutil.copy(tmp_path / "moved/cat/02.png", tmp_path / "moved/cat/01.png")
    with pytest.raises(RegionmillError, match=r"cat/01\.png.*has changed"):
        keys(root=moved)


def test_it_needs_no_pytorch_dask_or_onnx_runtime(store):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "dask", "distributed", "onnxruntime"]))
import regionmill
options = dict(masks=True, view=regionmill.Resize(8))
print(regionmill.ProposalDataset({store.url!r}, **options)[0]["masks"].shape)
print(len(list(regionmill.ProposalStream({store.url!r}, **options))))
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert said.stdout == f"(16, 8, 8)\n{COUNT}\n", said.stderr
