import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from regionmill.errors import RegionmillError
from regionmill.storage import images
from tests.datasets import file_bytes, put
from tests.helpers import scene

PIXELS = scene(size=(20, 30))[0]


@pytest.mark.parametrize("exif", range(1, 9))
def test_orientation_is_applied_or_only_recorded(exif):
    data = file_bytes(PIXELS, orientation=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert np.array_equal(images.decode(data).pixels, upright)
    assert np.array_equal(images.as_pixels(Image.open(io.BytesIO(data))), upright)
    stored = images.decode(data, "stored")
    assert np.array_equal(stored.pixels, PIXELS)
    assert stored.exif == exif
    assert images.stored_frame(data) == ((20, 30), exif)


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (5, 1)])
def test_thin_images_turn_too(size):
    pixels = PIXELS[: size[0], : size[1]]
    assert np.array_equal(images.decode(file_bytes(pixels, orientation=6))[0], np.rot90(pixels, -1))


def test_a_tiff_is_turned_once_only():
    data = file_bytes(PIXELS, "TIFF", orientation=6)
    pixels, exif = images.decode(data)
    assert np.array_equal(pixels, np.rot90(PIXELS, -1))
    assert images.stored_frame(data) == ((30, 20), exif) == ((30, 20), 1)


@pytest.mark.parametrize("exif", [0, 9, 65535])
def test_an_invalid_orientation_means_none(exif):
    assert images.decode(file_bytes(PIXELS, orientation=exif)).exif == 1


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(file_format):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    decoded = images.decode(file_bytes(grey * 257, file_format)).pixels
    assert np.array_equal(decoded, np.dstack([grey] * 3))


@pytest.mark.parametrize(
    "array",
    [
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        np.dstack([PIXELS, PIXELS[:, :, 0]]),
        np.asfortranarray(PIXELS),
    ],
)
def test_arrays_of_every_usual_type(array):
    pixels = images.as_pixels(array)
    assert np.array_equal(pixels, PIXELS)
    assert (pixels.dtype, pixels.flags.c_contiguous) == (np.uint8, True)


@pytest.mark.parametrize("array", [PIXELS.transpose(2, 0, 1), PIXELS[None], PIXELS[:0], None])
def test_other_arrays_are_refused(array):
    with pytest.raises(RegionmillError, match=r"shape|empty"):
        images.as_pixels(array)


def test_content_decides_and_not_the_name(tmp_path):
    assert np.array_equal(images.as_pixels(put(tmp_path / "a.JPEG", PIXELS)), PIXELS)


def claiming(width, height):
    data = bytearray(file_bytes(PIXELS))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty file"),
        (b"<html>404</html>", "not an image"),
        (file_bytes(PIXELS, "JPEG")[:-60], "truncated"),
        (file_bytes(PIXELS)[:300], "truncated"),
        (claiming(13_300, 13_300), "limit of 175,000,000 pixels"),
        (claiming(100_000, 100_000), "limit of 175,000,000 pixels"),
    ],
    ids=range(6),
)
def test_bad_files_name_themselves_and_the_cause(tmp_path, data, cause):
    with pytest.raises(images.BadImage, match=f"bad.jpg: .*{cause}"):
        images.as_pixels(put(tmp_path / "bad.jpg", data))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(RegionmillError, match=r"gone\.jpg: no such file"):
        images.as_pixels(tmp_path / "gone.jpg")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "GIF", "WEBP", "PPM"])
def test_a_cut_file_gives_the_whole_picture_or_a_cause(file_format):
    data = file_bytes(PIXELS, file_format)
    whole, refused = images.decode(data).pixels, 0
    for length in np.random.default_rng(0).integers(len(data), size=40):
        try:
            assert np.array_equal(images.decode(data[:length]).pixels, whole)
        except images.BadImage:
            refused += 1
    assert refused > 30


def test_awkward_files_agree_with_opencv(shared_data):
    found = [p for p in (shared_data / "awkward").rglob("*") if p.suffix in images.EXTENSIONS]
    assert len(found) > 50
    for path in found:
        ours, theirs = images.as_pixels(path), cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        assert ours.dtype == np.uint8
        if theirs is not None and path.name != "transparent.gif":  # OpenCV blanks its clear pixels
            assert ours.shape == theirs.shape, path
            assert np.abs(ours.astype(int) - theirs).mean() < 3, path
