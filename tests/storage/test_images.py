import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin
from skimage import data as samples

from regionmill.errors import RegionmillError
from regionmill.storage import images
from tests.datasets import file_bytes, put
from tests.helpers import scene

PIXELS = scene(size=(20, 30))[0]
PHOTO = samples.astronaut()[::4, ::5]  # it has both 0 and 255
GREY = PHOTO[:, :, 1]


def error(pixels, expected):
    assert (pixels.dtype, pixels.shape[:2]) == (np.uint8, expected.shape[:2])
    return np.abs(pixels.astype(int) - np.atleast_3d(expected)).mean()


@pytest.mark.parametrize("exif", range(1, 9))
def test_orientation_is_applied_or_only_recorded(exif):
    data = file_bytes(PIXELS, orientation=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert np.array_equal(images.load(data).pixels, upright)
    assert np.array_equal(images.as_pixels(Image.open(io.BytesIO(data))), upright)
    stored = images.load(data, "stored")
    assert np.array_equal(stored.pixels, PIXELS)
    assert stored.exif == exif
    assert images.stored_frame(data) == ((20, 30), exif)


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (5, 1)])
def test_thin_images_turn_too(size):
    pixels = PIXELS[: size[0], : size[1]]
    assert np.array_equal(
        images.load(file_bytes(pixels, orientation=6)).pixels, np.rot90(pixels, -1)
    )


def test_a_tiff_is_turned_once_only():
    data = file_bytes(PIXELS, "TIFF", orientation=6)
    pixels, exif, _ = images.load(data)
    assert np.array_equal(pixels, np.rot90(PIXELS, -1))
    assert images.stored_frame(data) == ((30, 20), exif) == ((30, 20), 1)


@pytest.mark.parametrize("exif", [0, 9, 65535])
def test_an_invalid_orientation_means_none(exif):
    assert images.load(file_bytes(PIXELS, orientation=exif)).exif == 1


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(file_format):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    decoded = images.load(file_bytes(grey * 257, file_format)).pixels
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
        PIXELS.transpose(2, 0, 1),
        (PIXELS / 255).astype(np.float16).transpose(2, 0, 1),
    ],
)
def test_arrays_of_every_usual_type(array):
    pixels = images.as_pixels(array)
    assert np.array_equal(pixels, PIXELS)
    assert (pixels.dtype, pixels.flags.c_contiguous) == (np.uint8, True)


@pytest.mark.parametrize(
    "array", [np.zeros((7, 8, 9)), PIXELS[None], PIXELS[:0], [[1], [2, 3]], None]
)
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
    whole, refused = images.load(data).pixels, 0
    for length in np.random.default_rng(0).integers(len(data), size=40):
        try:
            assert np.array_equal(images.load(data[:length]).pixels, whole)
        except images.BadImage:
            refused += 1
    assert refused > 30


def test_awkward_files_agree_with_opencv(shared_data):
    found = [p for p in (shared_data / "awkward").rglob("*") if p.suffix in images.EXTENSIONS]
    assert len(found) > 50
    for path in found:
        ours, theirs = images.as_pixels(path), cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        assert ours.dtype == np.uint8
        # OpenCV blanks a GIF's clear pixels, and leaves dim 16-bit pictures dim.
        if theirs is not None and path.name != "transparent.gif" and "16bit" not in path.name:
            assert ours.shape == theirs.shape, path
            assert np.abs(ours.astype(int) - theirs).mean() < 3, path


RANGES = {
    "8 bits in 16": lambda x: x.astype(np.uint16),
    "10 bits": lambda x: x.astype(np.uint16) << 2,
    "11 bits": lambda x: x.astype(np.uint16) << 3,
    "12 bits": lambda x: x.astype(np.uint16) << 4,
    "15 bits": lambda x: x.astype(np.uint16) << 7,
    "a camera's offset": lambda x: x.astype(np.uint16) + 2000,
    "signed": lambda x: x.astype(np.int16) * 8 - 1024,
    "signed bytes": lambda x: (x.astype(int) - 128).astype(np.int8),
    "20 bits": lambda x: x.astype(np.int32) << 12,
    "32 bits": lambda x: x.astype(np.uint32) * 0x01010101,
    "a little past 1": lambda x: (x / 250).astype(np.float32),
    "a little below 0": lambda x: (x / 255 - 0.01).astype(np.float32),
    "tiny": lambda x: (x * 1e-9).astype(np.float32),
    "up to 300": lambda x: (x * 1.17).astype(np.float32),
    "-1 to 1": lambda x: x / 127.5 - 1,
}


def tiff_bytes(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, photometric="rgb" if array.ndim == 3 else None, **options)
    return file.getvalue()


@pytest.mark.parametrize("picture", [GREY, PHOTO], ids=["grey", "colour"])
@pytest.mark.parametrize("name", RANGES)
def test_any_range_gives_its_properly_scaled_picture_despite_a_hot_pixel(name, picture):
    array = RANGES[name](picture)
    hot = array.copy()
    hot[5, 7] = 1e6 if array.dtype.kind == "f" else np.iinfo(array.dtype).max
    for image in (array, hot, tiff_bytes(array), tiff_bytes(hot, compression="zlib")):
        assert error(images.as_pixels(image), picture) < 0.6


def test_a_dark_photo_in_a_wider_type_keeps_its_levels():
    assert np.array_equal(images.as_pixels(PHOTO // 3 * np.uint16(257)), PHOTO // 3)
    assert np.array_equal(images.as_pixels(PHOTO // 3 / 255), PHOTO // 3)


@pytest.mark.parametrize("missing", [np.nan, np.inf, -9999, -3.4e38])
def test_missing_values_do_not_count(missing):
    heights = GREY * np.float32(3) + 700
    heights[:, :10] = missing
    assert error(images.as_pixels(heights)[:, 10:], GREY[:, 10:]) < 0.6


def test_flat_and_nearly_empty_pictures():
    for value, level in [(0, 0), (np.nan, 0), (700.0, 255), (-3, 0)]:
        assert (images.as_pixels(np.full((9, 9), value)) == level).all()
    one_dot = np.zeros((50, 50), np.uint16)
    one_dot[3, 3] = 9
    assert error(images.as_pixels(one_dot), (one_dot > 0) * 255) == 0
    assert error(images.as_pixels(one_dot > 0), (one_dot > 0) * 255) == 0


@pytest.mark.parametrize("extension", [".png", ".ppm", ".tif", ".jp2"])
def test_twelve_bit_colour_in_sixteen_bit_files(extension):
    data = cv2.imencode(extension, PHOTO[:, :, ::-1].astype(np.uint16) << 4)[1].tobytes()
    assert error(images.as_pixels(data), PHOTO) < (4 if extension == ".jp2" else 0.01)


def test_float_colour_tiffs_in_planes_turned_compressed_or_cut():
    floats = (PHOTO / 255).astype(np.float32)
    planes = tiff_bytes(floats.transpose(2, 0, 1), planarconfig="separate")
    turned = tiff_bytes(np.rot90(floats), extratags=[(274, "H", 1, 6)])
    lzw = cv2.imencode(".tif", floats[:, :, ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 5])[1].tobytes()
    for data in (planes, turned, lzw):
        assert np.array_equal(images.load(data, "stored").pixels, PHOTO)
        assert images.stored_frame(data) == (PHOTO.shape[:2], 1)
    with pytest.raises(images.BadImage, match="truncated"):
        images.load(planes[:5000])


@pytest.mark.parametrize("add", ["add_text", "add_itxt"])
def test_a_png_with_much_text_is_an_image(add):
    text = PngImagePlugin.PngInfo()
    getattr(text, add)("workflow", "x" * 3_000_000, zip=True)
    decoded = images.load(file_bytes(PIXELS, orientation=3, pnginfo=text), "stored")
    assert np.array_equal(decoded.pixels, PIXELS) and decoded.exif == 3


def test_bytes_and_open_files(tmp_path):
    path = put(tmp_path / "a.png", PIXELS)
    just_written = io.BytesIO()
    just_written.write(path.read_bytes())
    with open(path, "rb") as file:
        for image in (path.read_bytes(), bytearray(path.read_bytes()), just_written, file):
            assert np.array_equal(images.as_pixels(image), PIXELS)
    with open(path) as text, pytest.raises(RegionmillError, match='mode "rb"'):
        images.as_pixels(text)


def test_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(PIXELS).permute(2, 0, 1)
    for image in (tensor, (tensor / 255).requires_grad_(), tensor.bfloat16()):
        assert np.array_equal(images.as_pixels(image), PIXELS)


def test_heic_is_read_upright():
    pillow_heif = pytest.importorskip("pillow_heif")
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = 6
    heif = pillow_heif.from_bytes("RGB", PHOTO.shape[1::-1], PHOTO.tobytes())
    heif.save(file, quality=95, exif=exif.tobytes())
    assert error(images.as_pixels(file), np.rot90(PHOTO, -1)) < 6


@pytest.mark.parametrize(("dtype", "mark"), [(np.uint16, 65535), (np.int16, -32768)])
def test_a_stuck_column_at_the_types_limit_does_not_count(dtype, mark):
    readings = GREY.astype(dtype) * 4
    readings[:, 0] = mark
    assert error(images.as_pixels(readings)[:, 1:], GREY[:, 1:]) < 1


def test_a_files_bytes_as_an_array():
    assert np.array_equal(images.as_pixels(np.frombuffer(file_bytes(PIXELS), np.uint8)), PIXELS)
