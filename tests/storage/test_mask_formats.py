"""Masks in other formats and sample types than an 8-bit PNG's."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from regionmill.errors import RegionmillError
from regionmill.storage.truth import labelled, open_truth
from tests.datasets import SIZE, file_bytes, put
from tests.helpers import scene

PIXELS, INSTANCES = scene(0, SIZE)
MASKS = np.stack([INSTANCES == 1, INSTANCES == 2])
BINARY = np.uint8(MASKS[0]) * 255


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def painted(*colours):
    return Image.fromarray(np.uint8(colours)[INSTANCES])


@pytest.mark.parametrize(
    ("name", "content", "count"),
    [
        ("a.tif", tiff(np.dstack([INSTANCES] * 3).astype(np.uint16), photometric="rgb"), 2),
        ("a.tif", tiff(INSTANCES.astype(np.int64)), 2),
        ("a.tif", tiff(INSTANCES.astype(np.float64)), 2),
        ("a.tif", tiff(INSTANCES / np.float32(2)), 2),
        ("a.tif", tiff(MASKS[0] * np.float32(0.99)), 1),
        ("a.gif", file_bytes(BINARY, "GIF"), 1),
        ("a.jpg", file_bytes(BINARY, "JPEG"), 1),
        ("a.jpg", file_bytes(255 - BINARY, "JPEG", quality=95), 1),
        ("a.png", Image.open(io.BytesIO(file_bytes(BINARY, "JPEG"))).convert("RGB"), 1),
        ("a.png", painted([0, 0, 0, 0], [255, 0, 0, 100], [0, 255, 0, 255]), 2),
        ("a.png", painted([0, 0, 255], [255, 255, 255], [255, 0, 0]), 2),
        ("a.png", painted([68, 1, 84], [32, 144, 140], [253, 231, 36]).quantize(8), 2),
        ("a.png", painted([255, 255, 255], [255, 0, 0], [0, 0, 255]).convert("P"), 2),
    ],
    ids=range(13),
)
def test_each_object_is_found(tmp_path, name, content, count):
    objects = open_truth(put(tmp_path / name, content).parent).label(0).load()
    assert sorted(map(bytes, objects.masks())) == sorted(map(bytes, MASKS[:count]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tif", tiff(np.uint8(MASKS)), "several pictures"),
        ("a.tif", tiff(INSTANCES * np.float32(1.5)), "fractions"),
        ("a.jpg", file_bytes(INSTANCES, "JPEG"), "only if black and white"),
    ],
    ids=range(3),
)
def test_what_would_lose_objects_is_refused(tmp_path, name, content, cause):
    with pytest.raises(RegionmillError, match=cause):
        open_truth(put(tmp_path / name, content).parent).label(0).load()


def test_masks_may_lie_beside_photos_of_another_format(tmp_path):
    put(tmp_path / "a.png", PIXELS), put(tmp_path / "a_cp_masks.tif", tiff(INSTANCES))
    put(tmp_path / "orphan_mask.tif", tiff(INSTANCES))
    example = labelled(tmp_path, tmp_path)[0]
    assert example.key == "a.png"
    assert np.array_equal(example.objects.masks(), MASKS)


@pytest.mark.parametrize("name", ["masks.zip", "annotations.xml", "a.png"])
def test_a_file_that_is_no_coco_file_is_named_as_that(tmp_path, name):
    with pytest.raises(RegionmillError, match="a COCO file, or a folder"):
        open_truth(put(tmp_path / name, b"\xff"))


@pytest.mark.parametrize("colour", [[255, 255, 255], [255, 0, 0]])
def test_a_soft_stroke_that_is_flat_nowhere_is_one_object(tmp_path, colour):
    stroke = np.zeros(SIZE)
    stroke[10:15, 5:40] = np.array([0.2, 0.7, 1, 0.8, 0.3])[:, None]
    path = put(tmp_path / "a.png", np.uint8(stroke[:, :, None] * colour))
    assert np.array_equal(open_truth(path.parent).label(0).load().masks(), [stroke > 0.5])


def loaded(folder):
    truth = open_truth(folder)
    return {name: truth.label(index).load() for index, name in enumerate(truth.names)}


def test_a_folders_background_colour_holds_for_all_its_masks(tmp_path):
    blue, red, green = [0, 0, 200], [255, 0, 0], [0, 255, 0]
    for name in "abcdef":
        put(tmp_path / f"{name}.png", painted(blue, red, green))
    put(tmp_path / "black.png", painted(blue, [0, 0, 0], green))
    put(tmp_path / "close.png", painted(red, blue, blue))
    objects = loaded(tmp_path)
    assert np.array_equal(objects["black"].masks(), MASKS)
    assert np.array_equal(objects["close"].masks(), [INSTANCES == 0])


def test_objects_that_hide_the_background_are_all_kept(tmp_path):
    for name in "abcd":
        put(tmp_path / f"{name}.png", painted([0, 0, 0], [255, 0, 0], [0, 255, 0]))
    put(tmp_path / "full.png", painted([0, 0, 200], [255, 0, 0], [0, 255, 0]))
    assert len(loaded(tmp_path)["full"]) == 3


def test_255_is_void_beside_small_ids_without_a_1(tmp_path):
    objects = loaded(put(tmp_path / "a.png", painted(0, 15, 255)).parent)["a"]
    assert np.array_equal(objects.masks(), MASKS[:1])
    assert np.array_equal(objects.void, MASKS[1])


def test_masks_of_several_formats_in_one_folder(tmp_path):
    put(tmp_path / "a.png", INSTANCES), put(tmp_path / "b.tif", tiff(INSTANCES))
    assert list(loaded(tmp_path)) == ["a", "b"]
    put(tmp_path / "a.tif", tiff(PIXELS))  # now the TIFFs are the photos
    assert list(loaded(tmp_path)) == ["a"]
