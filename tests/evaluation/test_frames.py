"""Labels on photos with an EXIF orientation, drawn on the stored pixels or upright."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import regionmill
from regionmill.cli import main
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage.sources import open_source
from regionmill.storage.truth import labelled
from tests.datasets import SIZE, file_bytes, put
from tests.helpers import GridProposer
from tests.stores import store_from


class BrightPixels(GridProposer):
    def __call__(self, pixels, stage=None, size=None):
        label_map = LabelMap.stretched(pixels[:, :, 0] > 128, pixels.shape[:2])
        return Proposals(label_map, pack(np.array([[False, True]])), [1])


def photos(folder, exifs, drawn, orientation):
    """A store of photos with one bright, lopsided shape each, and masks in the frame `drawn`."""
    shape = np.zeros(SIZE, np.uint8)
    shape[2:12, 3:16], shape[2:6, 3:8] = 255, 0
    for exif in exifs:
        path = put(folder / f"images/{exif}.png", file_bytes(shape, orientation=exif))
        upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
        put(folder / f"masks/{exif}.png", upright if drawn == "upright" else shape)
    proposer = BrightPixels(orientation=orientation)
    return store_from(folder / "store", open_source(folder / "images"), proposer, shard_size=2)


@pytest.mark.parametrize("drawn", ["stored", "upright"])
@pytest.mark.parametrize("orientation", ["stored", "upright"])
def test_quarter_turned_photos_show_the_frame_of_the_rest(tmp_path, drawn, orientation):
    store, masks = photos(tmp_path, range(1, 9), drawn, orientation), tmp_path / "masks"
    figures = regionmill.evaluate(store, masks)
    assert figures["mask"]["all"]["abo"] == figures["box"]["all"]["abo"] == 1
    assert (figures["images"], figures["assumed_stored"], figures["assumed_upright"]) == (8, 0, 0)
    for export_format, name in (("coco", "out.json"), ("sa1b", "sam")):
        regionmill.export(store, tmp_path / name, export_format, progress=False)
        assert regionmill.evaluate(tmp_path / name, masks) == figures
    assert regionmill.evaluate(store, tmp_path / "sam")["mask"]["all"]["abo"] == 1
    for _, pixels, objects in labelled(tmp_path / "images", masks):
        assert np.array_equal(objects.mask(0), pixels[:, :, 0] > 128)
    assert main(["report", store.url, "--truth", str(masks), "-o", str(tmp_path / "a.html")]) == 0


@pytest.mark.parametrize("drawn", ["stored", "upright"])
@pytest.mark.parametrize("orientation", ["stored", "upright"])
def test_else_the_frame_that_fits_is_taken_and_that_is_said(tmp_path, drawn, orientation, caplog):
    store = photos(tmp_path, [1, 3], drawn, orientation)
    figures = regionmill.evaluate(store, tmp_path / "masks")
    assert (figures["mask"]["all"]["abo"], figures[f"assumed_{drawn}"]) == (1, 1)
    for _, pixels, objects in labelled(tmp_path / "images", tmp_path / "masks"):
        assert np.array_equal(objects.mask(0), pixels[:, :, 0] > 128)
    assert "--truth-orientation" in caplog.text
    regionmill.export(store, tmp_path / "out.json", progress=False)
    assert regionmill.evaluate(tmp_path / "out.json", tmp_path / "masks") == figures


@pytest.mark.parametrize(("drawn", "orientation"), [("stored", "upright"), ("upright", "stored")])
def test_the_user_can_name_the_frame(tmp_path, drawn, orientation, caplog):
    store, masks = photos(tmp_path, [2, 3], drawn, orientation), tmp_path / "masks"
    assert regionmill.evaluate(store, masks, truth_orientation=drawn)["mask"]["all"]["abo"] == 1
    for _, pixels, objects in labelled(tmp_path / "images", masks, truth_orientation=drawn):
        assert np.array_equal(objects.mask(0), pixels[:, :, 0] > 128)
    assert not caplog.text


@pytest.mark.parametrize("orientation", ["stored", "upright"])
def test_labels_that_fit_neither_frame_are_taken_in_the_stores(tmp_path, orientation):
    store, centred = photos(tmp_path, [3], orientation, orientation), np.zeros(SIZE, np.uint8)
    centred[20:28, 28:36] = 1
    figures = regionmill.evaluate(store, put(tmp_path / "masks/3.png", centred).parent)
    assert figures[f"assumed_{orientation}"] == 1
