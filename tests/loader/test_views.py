import random

import numpy as np
import pytest
from PIL import Image

from regionmill import (
    CenterCrop,
    ProposalDataset,
    RandomResizedCrop,
    RegionmillError,
    Resize,
    Window,
    collate,
)
from regionmill.storage.images import as_pixels
from regionmill.storage.sources import open_source
from tests.helpers import GridProposer
from tests.loader.pictures import assert_aligned, chequered
from tests.stores import store_from


@pytest.mark.parametrize(
    "view",
    [Resize((50, 70), flip=1), CenterCrop(64), RandomResizedCrop(48, scale=(0.2, 1))],
    ids=["resize", "centre", "random"],
)
def test_views_keep_image_boxes_and_masks_aligned(store, view):
    random.seed(0)
    for sample in ProposalDataset(store, masks=True, view=view):
        assert sample["image"].shape[:2] == tuple(np.broadcast_to(view.size, 2))
        assert_aligned(sample["image"], sample["boxes"], sample["masks"])
        assert np.array_equal(sample["scores"], store[sample["key"]].scores[sample["ranks"]])
        assert sample["masks"].sum(axis=0).min() == 1


def test_a_window_equals_cropping_resizing_and_flipping_the_masks(store):
    window = Window((7, 3, 70, 48), (30, 21), flipped=True)
    sample = ProposalDataset(store, masks=True, view=lambda _size: window)[4]
    expected = np.array(
        [
            Image.fromarray(mask[3:48, 7:70]).resize((21, 30), Image.Resampling.NEAREST)
            for mask in store[4].masks()
        ]
    )[:, :, ::-1]
    assert sample["ranks"].tolist() == np.flatnonzero(expected.any(axis=(1, 2))).tolist()
    assert np.array_equal(sample["masks"], expected[sample["ranks"]])
    with pytest.raises(RegionmillError, match="not inside"):
        ProposalDataset(store, view=lambda _size: Window((0, 0, 999, 9), (8, 8)))[0]


@pytest.mark.parametrize("size", [(1, 1), (9, 3000), (3000, 9), (375, 500)])
def test_windows_stay_inside_any_image(size):
    random.seed(0)
    for view in [RandomResizedCrop(8)] * 200 + [CenterCrop((8, 20)), CenterCrop(8, share=1)]:
        x0, y0, x1, y1 = view(size).box
        assert 0 <= x0 < x1 <= size[1] and 0 <= y0 < y1 <= size[0]


def test_a_region_has_one_number_in_both_views(store):
    plain, flipped = ProposalDataset(store, partition=6, view=[None, Resize((82, 118), 1)])[2]
    assert np.array_equal(plain["partition"], store[2].partition(6))
    assert np.array_equal(flipped["partition"], plain["partition"][:, ::-1])


@pytest.mark.parametrize("orientation", ["stored", "upright"])
def test_a_turned_photo_is_in_its_proposals_frame(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "in").mkdir()
    Image.fromarray(chequered(0, (40, 64))).save(tmp_path / "in/x.png", exif=exif)
    proposer = GridProposer(orientation=orientation)
    store = store_from(tmp_path / "s.zarr", open_source(tmp_path / "in"), proposer)
    sample = ProposalDataset(store, masks=True)[0]
    assert sample["image"].shape[:2] == ((40, 64) if orientation == "stored" else (64, 40))
    assert_aligned(sample["image"], sample["boxes"], sample["masks"])


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_turned_jpeg_has_the_pixels_that_the_run_saw(tmp_path, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    (tmp_path / "in").mkdir()
    Image.fromarray(chequered(0, (40, 64))).save(tmp_path / "in/x.jpg", exif=exif)
    store = store_from(tmp_path / "s.zarr", open_source(tmp_path / "in"))
    assert np.array_equal(ProposalDataset(store)[0]["image"], as_pixels(tmp_path / "in/x.jpg"))


def test_a_view_of_no_size_is_refused(store):
    with pytest.raises(RegionmillError, match="size must be at least 1"):
        ProposalDataset(store, view=Resize(0))[0]
    with pytest.raises(RegionmillError, match="is empty"):
        ProposalDataset(store, view=lambda _size: Window((5, 5, 5, 9), (8, 8)))[0]


@pytest.mark.parametrize("turn", [1, 7])
def test_a_large_jpeg_is_decoded_small_and_stays_aligned(tmp_path, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    (tmp_path / "in").mkdir()
    Image.fromarray(chequered(0, (803, 1203))).save(tmp_path / "in/x.jpg", exif=exif, quality=95)
    store = store_from(tmp_path / "s.zarr", open_source(tmp_path / "in"))
    window = Window((100, 50, 803, 803), (40, 40), flipped=True)
    alone = ProposalDataset(store, view=lambda _size: window)[0]
    _, from_full_size = ProposalDataset(store, view=[None, lambda _size: window])[0]
    assert 0 < np.abs(alone["image"].astype(int) - from_full_size["image"]).mean() < 3


def test_aligned_rows_are_the_same_proposal_in_every_view(store, torch):
    random.seed(0)
    view = RandomResizedCrop(48, scale=(0.1, 0.5))
    dataset = ProposalDataset(store, 9, masks=True, view=[view, view], aligned=True)
    samples = list(dataset)
    for pair in samples:
        for sample in pair:
            assert np.array_equal(sample["scores"], store[sample["key"]].scores[:9])
            assert np.array_equal(sample["valid"], sample["masks"].any(axis=(1, 2)))
            assert not sample["boxes"][~sample["valid"]].any()
        for row in np.flatnonzero(pair[0]["valid"] & pair[1]["valid"]):
            colours = [s["image"][s["masks"][row], 0] for s in pair]
            if min(map(len, colours)) > 100:  # a sliver is all blur
                assert np.bincount(colours[0]).argmax() == np.bincount(colours[1]).argmax()
    first, _ = collate(samples)
    assert first["valid"].tolist() == [pair[0]["valid"].tolist() for pair in samples]
    assert first["valid"].any() and not first["valid"].all()


def test_each_view_has_a_transform_of_its_own(store):
    def shape(sample):
        return sample["image"].shape

    views = [Resize(8), Resize(4)]
    first, second = ProposalDataset(store, view=views, transform=[None, shape])[0]
    assert (shape(first), second) == ((8, 8, 3), (4, 4, 3))
    assert ProposalDataset(store, view=views, transform=shape)[0] == ((8, 8, 3), (4, 4, 3))
    assert ProposalDataset(store, view=views[0], transform=[shape] * 3)[0] == ((8, 8, 3),) * 3
    with pytest.raises(RegionmillError, match="as many transforms as views"):
        ProposalDataset(store, view=views, transform=[shape])
