"""Decode a file, a PIL image or an array into RGB pixels, upright or as stored."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from regionmill.errors import RegionmillError
from regionmill.regions.exif import ORIENTATIONS, TURNS
from regionmill.storage import files
from regionmill.storage.images import arrays, deep_colour, reduction
from regionmill.storage.images.formats import (
    BadImage,
    UnknownFormat,
    check_size,
    naming_causes,
    opened,
)
from regionmill.storage.images.reduction import Size

HEADER_BYTES = 1 << 17
_UNSIGNED = 1  # a TIFF's sample format


class BinaryFile(Protocol):
    def read(self) -> bytes: ...


ImageLike = files.Location | bytes | bytearray | memoryview | BinaryFile | Image.Image | ArrayLike


class Picture(NamedTuple):
    """A picture in the frame that was asked for.

    Attributes
    ----------
    pixels : ndarray of uint8, shape (h, w, 3)
        RGB. Smaller than `size` if a JPEG was reduced for a caller who needs less.
    exif : int
        The file's orientation, 1 to 8, whether or not it was applied.
    size : (int, int)
        The height and width of the picture at its full size.
    """

    pixels: np.ndarray
    exif: int
    size: Size


def load(
    image: ImageLike, orientation: str = "upright", needed: Callable[[Size], Size] | None = None
) -> Picture:
    """Return the pixels of anything that `propose` takes.

    Parameters
    ----------
    image : path, URL, bytes, open file, PIL image, array or tensor
        An array or tensor is shaped (H, W), (H, W, C) or (C, H, W), and its colours are RGB.
        One of uint8 (n,) is a file's bytes.
        A file is decoded by its content, whatever its name.
    orientation : {"upright", "stored"}
        Whether to apply the file's orientation.
    needed : callable, optional
        Given the full height and width, returns those to which the caller will shrink the picture.
        A JPEG is then decoded at a half, a quarter or an eighth of its size if that is enough,
        which is several times faster.

    Returns
    -------
    Picture

    Raises
    ------
    RegionmillError
        If the file cannot be read. `BadImage`, with the cause, if `image` is no usable picture.
    """
    if orientation not in ORIENTATIONS:
        raise RegionmillError(f"orientation must be upright or stored, not {orientation!r}")
    if isinstance(image, str | os.PathLike):
        url = files.normalize(image)
        try:
            return _from_bytes(files.read_or_refuse(url), orientation, needed)
        except BadImage as error:
            raise BadImage(f"{files.redact(os.fspath(image))}: {error}") from None
    if isinstance(image, bytes | bytearray | memoryview):
        return _from_bytes(bytes(image), orientation, needed)
    if isinstance(image, Image.Image):
        check_size(image.height, image.width)
        with naming_causes():
            return _from_pil(image, orientation)
    if hasattr(image, "read"):
        return _from_bytes(_content_of(image), orientation, needed)
    array = arrays.as_array(image)
    if array.ndim == 1 and array.dtype == np.uint8:  # as torchvision's `read_file` gives a file
        return _from_bytes(array.tobytes(), orientation, needed)
    return _in_frame(arrays.to_rgb(array), 1, orientation)


def as_pixels(image: ImageLike, orientation: str = "upright") -> np.ndarray:
    """Return the uint8 (H, W, 3) pixels, at full size, of anything that `load` takes."""
    return load(image, orientation).pixels


def size_in_header(start: bytes) -> Size | None:
    """Return the stored height and width, if a file's first `HEADER_BYTES` tell them."""
    with suppress(BadImage), opened(start) as image:
        return image.height, image.width
    return None


def stored_frame(data: bytes) -> tuple[Size, int]:
    """Return a file's stored height and width and its orientation, mostly without decoding it."""
    if deep_colour.is_tiff(data):
        return load(data).size, 1
    with opened(data) as image:
        return (image.height, image.width), _exif_orientation(image)


def turn_upright(pixels: np.ndarray, exif: int) -> np.ndarray:
    """Return stored RGB pixels as a viewer shows them."""
    if exif == 1:
        return pixels
    import cv2  # several times faster than a copy by NumPy, but slow to import

    transpose, flip_rows, flip_cols = TURNS[exif]
    pixels = cv2.transpose(pixels) if transpose else pixels
    if flip_rows and flip_cols:
        return cv2.rotate(pixels, cv2.ROTATE_180)
    if flip_rows or flip_cols:
        return cv2.flip(pixels, 0 if flip_rows else 1)
    return pixels


def _from_bytes(data: bytes, orientation: str, needed: Callable[[Size], Size] | None) -> Picture:
    try:
        with opened(data) as image:
            if needed is not None and isinstance(image, JpegImageFile):
                return _from_jpeg(image, orientation, needed)
            if not deep_colour.loses_bits(image, data):
                return _from_pil(image, orientation)
            if image.format != "TIFF":
                image.load()  # Pillow says better than OpenCV what is wrong with a file
                pixels = arrays.to_rgb(deep_colour.read_with_opencv(data))
                return _in_frame(pixels, _exif_orientation(image), orientation)
    except UnknownFormat:
        if not deep_colour.is_tiff(data):
            raise
    # What is left is a TIFF that is too deep for Pillow. Like any TIFF, it is always upright.
    samples, turn = deep_colour.read_tiff(data)
    pixels = turn_upright(arrays.to_rgb(samples), turn if turn in TURNS else 1)
    return _in_frame(pixels, 1, orientation)


def _from_pil(image: Image.Image, orientation: str) -> Picture:
    image.load()  # before the EXIF is read: Pillow turns a TIFF as it loads, and drops the tag
    return _in_frame(_rgb(image), _exif_orientation(image), orientation)


def _from_jpeg(jpeg: JpegImageFile, orientation: str, needed: Callable[[Size], Size]) -> Picture:
    height, width = jpeg.height, jpeg.width
    exif = _exif_orientation(jpeg)
    transposes, _, _ = TURNS[exif]
    size = (width, height) if transposes and orientation == "upright" else (height, width)
    divisor = reduction.divisor_for(size, needed(size))
    jpeg.draft(None, (width // divisor, height // divisor))
    pixels = _rgb(jpeg)
    # A last row or column that the picture barely enters would shift all the others.
    pixels = pixels[: round(height / divisor), : round(width / divisor)]
    return _in_frame(pixels, exif, orientation)._replace(size=size)


def _in_frame(stored: np.ndarray, exif: int, orientation: str) -> Picture:
    pixels = turn_upright(stored, exif) if orientation == "upright" else stored
    height, width, _ = pixels.shape
    return Picture(pixels, exif, (height, width))


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "RGB":
        return np.asarray(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        samples = np.asarray(image)
        if image.mode == "I" and image.format == "TIFF":  # Pillow has no unsigned 32-bit mode
            sample_format = image.getexif().get(ExifTags.Base.SampleFormat, _UNSIGNED)
            samples = samples.view(np.uint32) if sample_format == _UNSIGNED else samples
        return arrays.to_rgb(samples)
    if image.mode == "P" and "transparency" in image.info:  # or Pillow warns
        image = image.convert("RGBA")
    return np.asarray(image.convert("RGB"))


def _exif_orientation(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
        return int(tag) if tag is not None and tag in TURNS else 1
    except Exception:  # damaged metadata leaves the picture itself usable
        return 1


def _content_of(file: Any) -> bytes:
    """Return all of an open file, from its start where it can seek, as Pillow would read it."""
    with suppress(AttributeError, OSError, ValueError):
        file.seek(0)
    try:
        content = file.read()
    except (OSError, ValueError) as error:
        cause = files.describe(error)
        raise BadImage(f'cannot read the file; is it open, with mode "rb"? {cause}') from None
    if isinstance(content, str):
        raise BadImage('the file is open as text; open it with mode "rb"')
    return bytes(content)
