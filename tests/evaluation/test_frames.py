"""Labels on photos with an EXIF orientation, drawn on the stored pixels or upright."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import regionmill
from regionmill.cli import main
from regionmill.errors import RegionmillError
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
    regionmill.export(store, tmp_path / "outlines.json", "coco-dataset", polygons=True)
    assert regionmill.evaluate(tmp_path / "outlines.json", masks)["mask"]["all"]["abo"] > 0.9
    assert regionmill.evaluate(store, tmp_path / "sam")["mask"]["all"]["abo"] == 1
    for _, pixels, objects in labelled(tmp_path / "images", masks):
        assert np.array_equal(objects.mask(0), pixels[:, :, 0] > 128)
    assert main(["report", store.url, "--truth", str(masks), "-o", str(tmp_path / "a.html")]) == 0


@pytest.mark.parametrize("drawn", ["stored", "upright"])
@pytest.mark.parametrize("orientation", ["stored", "upright"])
def test_else_the_frame_that_clearly_fits_is_taken(tmp_path, drawn, orientation):
    store = photos(tmp_path, [1, 3], drawn, orientation)
    figures = regionmill.evaluate(store, tmp_path / "masks")
    assert (figures["mask"]["all"]["abo"], figures[f"assumed_{drawn}"]) == (1, 1)
    for _, pixels, objects in labelled(tmp_path / "images", tmp_path / "masks"):
        assert np.array_equal(objects.mask(0), pixels[:, :, 0] > 128)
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
def test_labels_that_fit_neither_frame_clearly_are_refused(tmp_path, orientation):
    store, elsewhere = photos(tmp_path, [3], orientation, orientation), np.zeros(SIZE, np.uint8)
    elsewhere[11:26, 15:40] = 1  # it touches the shape in one frame
    masks = put(tmp_path / "masks/3.png", elsewhere).parent
    with pytest.raises(RegionmillError, match=r"3\.png has an EXIF .* --truth-orientation"):
        regionmill.evaluate(store, masks)
    assert regionmill.evaluate(store, masks, truth_orientation="stored")["objects"] == 1


def test_training_refuses_labels_that_follow_no_edge(tmp_path):
    put(tmp_path / "images/a.png", file_bytes(np.zeros(SIZE, np.uint8), orientation=3))
    put(tmp_path / "masks/a.png", np.tri(*SIZE, dtype=np.uint8))
    with pytest.raises(RegionmillError, match=r"a\.png has an EXIF .* --truth-orientation"):
        labelled(tmp_path / "images", tmp_path / "masks")[0]


def test_a_frame_that_changes_no_figure_need_not_be_known(tmp_path):
    store, centred = photos(tmp_path, [3], "stored", "stored"), np.zeros(SIZE, np.uint8)
    centred[20:28, 28:36] = 1
    assert regionmill.evaluate(store, put(tmp_path / "masks/3.png", centred).parent)["objects"] == 1


def test_a_set_with_labels_in_both_frames_is_refused(tmp_path):
    store = photos(tmp_path, [3, 6, 8], "stored", "stored")
    put(tmp_path / "masks/6.png", Image.open(tmp_path / "masks/6.png").rotate(-90, expand=True))
    with pytest.raises(RegionmillError, match="--truth-orientation"):
        regionmill.evaluate(store, tmp_path / "masks")
