"""The loaders on each kind of archive, and on stores that were updated or merged."""

import zipfile

import numpy as np
import pytest
from PIL import Image

from regionmill import ProposalDataset, ProposalStream, RegionmillError
from regionmill.pipeline.merge import merge
from regionmill.storage.sources import open_source
from tests.datasets import put, tar_bytes
from tests.helpers import GridProposer, scene
from tests.stores import store_from, update_store, write_images

pytestmark = pytest.mark.parametrize("loader", [ProposalDataset, ProposalStream])


def assert_paired(samples, expected):
    """Each expected picture comes once, with the proposals that it would get by itself."""
    assert sorted(s["image"].tobytes() for s in samples) == sorted(p.tobytes() for p in expected)
    for sample in samples:
        assert np.array_equal(sample["masks"], GridProposer()(sample["image"]).masks())


def pictures(*folders):
    return [np.asarray(Image.open(path)) for folder in folders for path in folder.iterdir()]


def as_zip(folder, contents, labels):
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, (data, label) in enumerate(zip(contents, labels, strict=True)):
            archive.writestr(f"train/{label}/{number}.png", data)
    return folder / "a.zip"


def as_webdataset(folder, contents, labels):
    members = {}
    for number, (data, label) in enumerate(zip(contents, labels, strict=True)):
        members |= {f"{number}.png": data, f"{number}.cls": str(label).encode()}
    return put(folder / "a.tar", tar_bytes(members))


def as_parquet(folder, contents, labels):
    pandas = pytest.importorskip("pandas")
    images = [{"bytes": data, "path": None} for data in contents]
    table = pandas.DataFrame({"image": images, "label": labels})
    table.to_parquet(folder / "a.parquet", row_group_size=3)
    return folder / "a.parquet"


@pytest.mark.parametrize("pack", [as_zip, as_webdataset, as_parquet])
def test_archives_give_their_images_with_their_classes(tmp_path, loader, pack):
    paths = sorted(write_images(tmp_path / "photos", 7).iterdir())
    labels = [2, 0, 1, 1, 0, 2, 0]
    archive = pack(tmp_path, [path.read_bytes() for path in paths], labels)
    loaded = loader(store_from(tmp_path / "s.zarr", open_source(archive)), masks=True)
    samples = list(loaded)
    assert_paired(samples, pictures(tmp_path / "photos"))
    label_of = {Image.open(p).tobytes(): label for p, label in zip(paths, labels, strict=True)}
    assert loaded.classes == ["0", "1", "2"]
    assert [s["class_index"] for s in samples] == [label_of[s["image"].tobytes()] for s in samples]


def test_an_update_never_pairs_an_image_with_anothers_proposals(tmp_path, loader):
    photos = write_images(tmp_path / "photos", 9)
    store = store_from(tmp_path / "s.zarr", open_source(photos), shard_size=2)
    made_before = loader(store.url, masks=True)
    for name in ("002.png", "003.png", "006.png"):  # a whole shard among them
        (photos / name).unlink()
    for seed, name in enumerate(["000.png", "0001.png", "z.png"], 20):
        Image.fromarray(scene(seed, (30, 20))[0]).save(photos / name)
    update_store(store.url, open_source(photos))

    assert_paired(list(loader(store.url, masks=True)), pictures(photos))
    with pytest.raises(RegionmillError, match=r"has changed|No such file"):
        for sample in made_before:
            assert_paired([sample], [sample["image"]])


def test_a_merged_store_has_every_image(tmp_path, loader):
    folders = [
        write_images(tmp_path / "all/cat", 3),
        write_images(tmp_path / "all/dog", 4, (9, 20)),
    ]
    stores = [store_from(tmp_path / f"{f.name}.zarr", open_source(f)).url for f in folders]
    merge(stores, tmp_path / "both.zarr")
    loaded = loader(tmp_path / "both.zarr", masks=True)
    assert_paired(list(loaded), pictures(*folders))
    assert loaded.classes == ["cat", "dog"]


def test_objects_are_those_of_the_filter(tmp_path, loader):
    store = store_from(tmp_path / "s.zarr", open_source(write_images(tmp_path / "photos", 2)))
    for sample in loader(store, masks=True, objects=True):
        objects = store[sample["key"]].filter(objects=True)
        assert 0 < len(objects) < len(store[sample["key"]])
        assert np.array_equal(sample["masks"], objects.masks())
        assert np.array_equal(sample["scores"], objects.scores)
