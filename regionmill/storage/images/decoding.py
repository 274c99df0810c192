"""From whatever holds an image to its pixels, in the frame that was asked for."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image

from regionmill.errors import RegionmillError
from regionmill.regions.exif import ORIENTATIONS, TURNS
from regionmill.storage import files
from regionmill.storage.images import deep_colour
from regionmill.storage.images.formats import BadImage, check_size, naming_causes, opened
from regionmill.storage.images.levels import to_eight_bits

HEADER_BYTES = 1 << 17
# A reduced JPEG is at least this much larger than needed, so that shrinking it leaves it sharp.
_SHARPNESS_MARGIN = 1.5
_UNSIGNED = 1  # a TIFF's sample format

Size = tuple[int, int]  # height and width


class BinaryFile(Protocol):
    def read(self) -> bytes: ...


ImageLike = files.Location | bytes | bytearray | memoryview | BinaryFile | Image.Image | ArrayLike


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 (H, W, 3), in the frame that was asked for
    exif: int  # the file's orientation, 1 to 8, whether or not it was applied


class Picture(NamedTuple):
    """A picture in the frame that was asked for.

    Attributes
    ----------
    pixels : ndarray of uint8, shape (h, w, 3)
        RGB. Smaller than `size` only if the caller said that it needs less.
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
            return _from_pil(image, orientation, None)  # reducing it would alter the caller's
    if hasattr(image, "read"):
        return _from_bytes(_content_of(image), orientation, needed)
    array = _as_array(image)
    if array.ndim == 1 and array.dtype == np.uint8:  # as torchvision's `read_file` gives a file
        return _from_bytes(array.tobytes(), orientation, needed)
    return _in_frame(_from_array(_channels_last(array)), 1, orientation)


def decode(data: bytes, orientation: str = "upright") -> Decoded:
    """Return a file's pixels at full size, and its orientation, as `load` gives them."""
    picture = load(data, orientation)
    return Decoded(picture.pixels, picture.exif)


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
    if flip_rows or flip_cols:
        pixels = cv2.flip(pixels, -1 if flip_rows and flip_cols else int(flip_cols))
    return pixels


def _from_bytes(data: bytes, orientation: str, needed: Callable[[Size], Size] | None) -> Picture:
    try:
        with opened(data) as image:
            if not deep_colour.loses_bits(image, data):
                return _from_pil(image, orientation, needed)
            if image.format != "TIFF":
                image.load()  # Pillow says better than OpenCV what is wrong with a file
                pixels = _from_array(deep_colour.read_with_opencv(data))
                return _in_frame(pixels, _exif_orientation(image), orientation)
    except BadImage as error:
        if not (deep_colour.is_tiff(data) and str(error).startswith("not an image")):
            raise
    samples, turn = deep_colour.read_tiff(data)
    pixels = turn_upright(_from_array(samples), turn if turn in TURNS else 1)
    return _in_frame(pixels, 1, orientation)  # like any TIFF, it has only its upright frame


def _in_frame(pixels: np.ndarray, exif: int, orientation: str, size: Size | None = None) -> Picture:
    """Turn stored pixels, and the full stored `size` of reduced ones, if that was asked for."""
    height, width = size or pixels.shape[:2]
    if orientation == "stored":
        return Picture(pixels, exif, (height, width))
    transposes = TURNS[exif][0]
    upright_size = (width, height) if transposes else (height, width)
    return Picture(turn_upright(pixels, exif), exif, upright_size)


def _from_pil(
    image: Image.Image, orientation: str, needed: Callable[[Size], Size] | None
) -> Picture:
    full_size = None
    if needed is not None and image.format in ("JPEG", "MPO"):
        full_size = image.height, image.width
        _reduce(image, orientation, needed)
    image.load()  # before the EXIF is read: Pillow turns a TIFF as it loads, and drops the tag
    return _in_frame(_rgb(image), _exif_orientation(image), orientation, full_size)


def _reduce(jpeg: Image.Image, orientation: str, needed: Callable[[Size], Size]) -> None:
    """Have an open JPEG decoded at the least fraction of its size that meets the need."""
    if orientation == "upright" and TURNS[_exif_orientation(jpeg)][0]:
        width, height = needed((jpeg.width, jpeg.height))
    else:
        height, width = needed((jpeg.height, jpeg.width))
    jpeg.draft(None, (math.ceil(_SHARPNESS_MARGIN * width), math.ceil(_SHARPNESS_MARGIN * height)))


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "RGB":
        return np.asarray(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        samples = np.asarray(image)
        if image.mode == "I" and image.format == "TIFF":  # Pillow has no unsigned 32-bit mode
            sample_format = image.getexif().get(ExifTags.Base.SampleFormat, _UNSIGNED)
            samples = samples.view(np.uint32) if sample_format == _UNSIGNED else samples
        return _from_array(samples)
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


def _as_array(image: Any) -> np.ndarray:
    if hasattr(image, "detach"):  # PyTorch's, which may have gradients or lie on a GPU
        image = image.detach().cpu()
        image = image.float() if "bfloat" in str(image.dtype) else image
    try:
        return np.asarray(image)
    except ValueError as error:
        raise BadImage(f"not an array of one shape: {error}") from None


def _channels_last(array: np.ndarray) -> np.ndarray:
    """Return a picture with any channels on its last axis."""
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        return np.moveaxis(array, 0, -1)
    return array


def _from_array(array: np.ndarray) -> np.ndarray:
    """Return uint8 RGB for (H, W), or for (H, W, C) with grey or RGB and perhaps alpha."""
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4 or array.dtype.kind not in "buif":
        raise BadImage(
            "an image is a path, a file or its bytes, a PIL image, or an array of numbers shaped "
            f"(H, W), (H, W, 3) or (3, H, W), not {array.dtype} of shape {array.shape}"
        )
    check_size(*array.shape[:2])
    if array.shape[2] < 3:
        return np.repeat(to_eight_bits(array[:, :, :1]), 3, axis=2)
    return np.ascontiguousarray(to_eight_bits(array[:, :, :3]))
