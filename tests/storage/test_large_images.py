"""JPEGs that are decoded at a fraction of their size, and files past Pillow's own limit."""

import io
import warnings

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

from regionmill.storage import images
from regionmill.storage.images import reduction

PHOTO = cv2.resize(samples.astronaut(), (803, 601))


def saved(mode="RGB", file_format="JPEG", exif=1, **options):
    file, tags = io.BytesIO(), Image.Exif()
    tags[274] = exif
    Image.fromarray(PHOTO).convert(mode).save(file, file_format, exif=tags, **options)
    return file.getvalue()


def shrunk_by(factor):
    return lambda size: (size[0] // factor, size[1] // factor)


def error(pixels, expected):
    assert (pixels.dtype, pixels.shape) == (np.uint8, expected.shape)
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize("orientation", ["upright", "stored"])
@pytest.mark.parametrize("exif", range(1, 9))
def test_a_reduced_jpeg_is_the_same_picture_and_knows_its_full_size(exif, orientation):
    data = saved(exif=exif)
    full = images.load(data, orientation).pixels
    reduced = images.load(data, orientation, shrunk_by(7))
    assert (reduced.size, reduced.exif) == (full.shape[:2], exif)
    assert sorted(reduced.pixels.shape[:2]) == [150, 201]
    shrunk = cv2.resize(full, reduced.pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert error(reduced.pixels, shrunk) < 3
    assert np.array_equal(images.load(data, orientation, shrunk_by(1)).pixels, full)


@pytest.mark.parametrize(
    ("size", "divisor"),
    [((1125, 1500), 1), ((1152, 1536), 2), ((3024, 4032), 8), ((3456, 4608), 4), ((6e3, 8e3), 8)],
)
def test_a_jpeg_keeps_a_margin_unless_its_eighth_is_the_size_needed(size, divisor):
    assert reduction.divisor_for(size, (384, 512)) == divisor


@pytest.mark.parametrize(
    "data",
    [
        saved(),
        saved(file_format="PNG", compress_level=0),
        saved(file_format="TIFF", exif=6),
        saved("P", file_format="TIFF"),
        saved(file_format="TIFF", exif=6, compression="tiff_lzw"),
    ],
    ids=range(5),
)
def test_pillows_size_warning_is_kept_for_the_callers_own_files(data, monkeypatch):
    expected = images.as_pixels(data)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 300_000)
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(images.as_pixels(data), expected)
        with pytest.raises(Image.DecompressionBombWarning):
            Image.open(io.BytesIO(data))
