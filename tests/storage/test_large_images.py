"""JPEGs that are decoded at a fraction of their size, and files past Pillow's own limit."""

import io
import warnings

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

from regionmill.storage import images
from regionmill.storage.images import block_means, reduction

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


def as_ycck(cmyk):
    transform = cmyk.index(b"Adobe") + 11
    return cmyk[:transform] + b"\2" + cmyk[transform + 1 :]


def one_component_after_another():
    """Join three grey files into a sequential colour one, as `cjpeg -scans` would write it."""
    scans = b""
    for number, plane in enumerate(Image.fromarray(PHOTO).convert("YCbCr").split(), 1):
        file = io.BytesIO()
        plane.save(file, "JPEG", quality=98)
        head, scan = file.getvalue().split(b"\xff\xda\0\x08\1\1")
        scans += b"\xff\xda\0\x08\1" + bytes([number]) + scan.removesuffix(b"\xff\xd9")
    head = head.replace(b"\xff\xc0\0\x0b", b"\xff\xc0\0\x11")  # the frame's header grows
    head = head.replace(b"\1\1\x11\0\xff", b"\3\1\x11\0\2\x11\0\3\x11\0\xff")
    return head + scans + b"\xff\xd9"


SEVERAL_SCANS = {
    "sequential": one_component_after_another,
    "4:4:4": lambda: saved(progressive=True, subsampling=0, quality=95),
    "4:2:2": lambda: saved(progressive=True, subsampling=1),
    "4:2:0, turned": lambda: saved(progressive=True, subsampling=2, exif=6),
    "restarts": lambda: saved(progressive=True, subsampling=0, restart_marker_blocks=7),
    "grey": lambda: saved("L", progressive=True),
    "RGB": lambda: saved(progressive=True, keep_rgb=True),
    "CMYK": lambda: saved("CMYK", progressive=True),
    "YCCK": lambda: as_ycck(saved("CMYK", progressive=True)),
}


@pytest.mark.parametrize("kind", SEVERAL_SCANS)
def test_a_huge_jpeg_of_several_scans_gives_libjpegs_picture_without_it(kind, monkeypatch):
    data = SEVERAL_SCANS[kind]()
    expected = images.load(data, needed=shrunk_by(16))
    monkeypatch.setattr(reduction, "_MAX_COEFFICIENT_BYTES", 0)
    monkeypatch.delattr(Image.core, "jpeg_decoder")
    picture = images.load(data, needed=shrunk_by(16))
    assert (picture.size, picture.exif) == (expected.size, expected.exif)
    assert error(picture.pixels, expected.pixels) < (3 if kind.startswith("4:2") else 1.5)


def test_a_huge_jpeg_of_one_scan_is_left_to_libjpeg(monkeypatch):
    monkeypatch.setattr(reduction, "_MAX_COEFFICIENT_BYTES", 0)
    monkeypatch.delattr(block_means, "eighth")
    assert images.load(saved(), needed=shrunk_by(16)).pixels.shape == (75, 100, 3)


def test_a_huge_progressive_jpeg_that_is_cut_or_damaged_is_a_bad_image(monkeypatch):
    monkeypatch.setattr(reduction, "_MAX_COEFFICIENT_BYTES", 0)
    data = saved(progressive=True)
    for length in (1000, len(data) // 2, len(data) - 2):
        with pytest.raises(images.BadImage, match="truncated"):
            images.load(data[:length], needed=shrunk_by(16))
    first_scan = next(segment.coded for segment in block_means._segments(data) if segment.coded)
    with pytest.raises(images.BadImage, match="damaged"):
        images.load(data.replace(first_scan, first_scan[:500]), needed=shrunk_by(16))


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
