"""Turn files, PIL images and arrays into 8-bit RGB pixels."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from regionmill.errors import RegionmillError
from regionmill.regions.exif import ORIENTATIONS, TURNS
from regionmill.storage import files

MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses a file
HEADER_BYTES = 1 << 17
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
HEIF_EXTENSIONS = frozenset({".heic", ".heif", ".hif"})
NEEDS_HEIF = "HEIC needs `pip install 'regionmill[heic]'`"
EXTENSIONS = HEIF_EXTENSIONS | frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2"}
)


class BadImage(RegionmillError):
    """The bytes hold no usable picture, so reading them again will not help."""


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 (H, W, 3), in the frame that was asked for
    exif: int  # the file's orientation, 1 to 8, whether or not it was applied


def can_read_heif() -> bool:
    return find_spec("pillow_heif") is not None


def decode(data: bytes, orientation: str = "upright") -> Decoded:
    """Decode a file by its content, whatever its name. `BadImage` gives the cause of a failure."""
    with opened(data) as image:
        return _from_pil(image, orientation)


def as_pixels(image: Any, orientation: str = "upright") -> np.ndarray:
    """The uint8 (H, W, 3) pixels of a path or URL, a PIL image, or an array."""
    if isinstance(image, str | os.PathLike):
        url = os.fspath(image)
        try:
            return decode(files.read_or_refuse(files.normalize(url)), orientation).pixels
        except BadImage as error:
            raise BadImage(f"{files.redact(url)}: {error}") from None
    if isinstance(image, Image.Image):
        _check_size(image.height, image.width)
        with _naming_causes():
            return _from_pil(image, orientation).pixels
    return _from_array(np.asarray(image))


def size_in_header(start: bytes) -> tuple[int, int] | None:
    """The stored height and width, if a file's first `HEADER_BYTES` tell them."""
    with suppress(BadImage), opened(start) as image:
        return image.height, image.width
    return None


def stored_frame(data: bytes) -> tuple[tuple[int, int], int]:
    """A file's stored height and width and its EXIF orientation, mostly without decoding it."""
    with opened(data) as image:
        if image.format == "TIFF":
            image.load()  # see _from_pil
        return (image.height, image.width), _exif_orientation(image)


def turn_upright(pixels: np.ndarray, exif: int) -> np.ndarray:
    """Stored RGB pixels as a viewer shows them."""
    if exif == 1:
        return pixels
    import cv2  # several times faster than a copy by NumPy, but slow to import

    transpose, flip_rows, flip_cols = TURNS[exif]
    pixels = cv2.transpose(pixels) if transpose else pixels
    if flip_rows or flip_cols:
        pixels = cv2.flip(pixels, -1 if flip_rows and flip_cols else int(flip_cols))
    return pixels


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Open a file's bytes with Pillow. Whatever fails while it is open raises `BadImage`."""
    if not data:
        raise BadImage("empty file")
    with _naming_causes(), Image.open(io.BytesIO(data), formats=FORMATS) as image:
        _check_size(image.height, image.width)
        yield image


@contextmanager
def _naming_causes() -> Iterator[None]:
    try:
        yield
    except (RegionmillError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadImage("not an image: unknown format, or a damaged header") from None
    except Image.DecompressionBombError:
        raise BadImage(f"too large: past the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise a dozen types on damaged files
        if "truncated" in str(error).lower():
            raise BadImage("truncated file") from None
        raise BadImage(f"damaged or truncated file: {error}") from None


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise BadImage(f"too large: {width}x{height} is past the limit of {MAX_PIXELS:,} pixels")
    if height * width == 0:
        raise BadImage(f"empty image: {width}x{height}")


def _from_pil(image: Image.Image, orientation: str) -> Decoded:
    if orientation not in ORIENTATIONS:
        raise RegionmillError(f"orientation must be upright or stored, not {orientation!r}")
    image.load()  # before the EXIF is read: Pillow turns a TIFF as it loads, and drops the tag
    exif = _exif_orientation(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        pixels = _from_array(np.asarray(image))
    elif image.mode == "RGB":
        pixels = np.asarray(image)
    else:
        with_alpha = image.mode == "P" and "transparency" in image.info  # else Pillow warns
        pixels = np.asarray((image.convert("RGBA") if with_alpha else image).convert("RGB"))
    if orientation == "upright":
        pixels = turn_upright(pixels, exif)
    return Decoded(pixels, exif)


def _exif_orientation(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
        return int(tag) if tag is not None and tag in TURNS else 1
    except Exception:  # damaged metadata leaves the picture itself usable
        return 1


def _from_array(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4 or array.dtype.kind not in "buif":
        raise BadImage(
            "an image is a path, a PIL image, or an array of numbers shaped (H, W) or (H, W, 3), "
            f"not {array.dtype} of shape {array.shape}"
        )
    _check_size(*array.shape[:2])
    if array.shape[2] < 3:
        return np.repeat(_eight_bit(array[:, :, :1]), 3, axis=2)
    return np.ascontiguousarray(_eight_bit(array[:, :, :3]))


def _eight_bit(values: np.ndarray) -> np.ndarray:
    """Scale by the range that the type implies, or else by the smallest that holds the values."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return (values >> 8).astype(np.uint8)
    levels = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(levels.min()), float(levels.max())
    if low < 0 or high > 65535:
        levels = (levels - low) * (255 / (high - low or 1))
    elif high > 255:
        levels //= 256
    elif high <= 1 and values.dtype.kind in "bf":
        levels *= 255
    return np.rint(levels).astype(np.uint8)
