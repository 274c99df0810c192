"""Decode the files that Pillow cannot open, or whose samples it would cut to their high byte."""

import io
import re

import numpy as np
from PIL import ExifTags, Image

from regionmill.storage.images.formats import BadImage, check_size, naming_causes

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNED = 2  # a TIFF's sample format
_MAX_TIFF_CHANNELS = 64
_PNG_DEPTH_AT = 24  # bytes into the file
_JPEG2000_SIZE_MARK, _JPEG2000_DEPTH_AT = b"\xff\x4f\xff\x51", 42  # bytes after that mark
_DEEP_PPM = re.compile(rb"P[36](?:(?:\s|#.*\n)+\d+){2}(?:\s|#.*\n)+(?P<white>\d+)")


def is_tiff(data: bytes) -> bool:
    return data.startswith(_TIFF_MARKS)


def loses_bits(image: Image.Image, data: bytes) -> bool:
    """Whether Pillow would read a file's wider or signed samples as 8 bits."""
    if image.mode not in ("L", "RGB", "RGBA"):
        return False
    match image.format:
        case "PNG":
            return data[_PNG_DEPTH_AT] == 16
        case "TIFF":
            tags = image.getexif()
            is_signed = np.max(tags.get(ExifTags.Base.SampleFormat, 1)) == _SIGNED
            return bool(is_signed or np.max(tags.get(ExifTags.Base.BitsPerSample, 1)) > 8)
        case "PPM":
            header = _DEEP_PPM.match(data[:4096])
            return header is not None and int(header["white"]) > 255
        case "JPEG2000":
            mark = data.find(_JPEG2000_SIZE_MARK)
            return mark >= 0 and 1 + (data[mark + _JPEG2000_DEPTH_AT] & 0x7F) > 8
    return False


def read_tiff(data: bytes) -> tuple[np.ndarray, int]:
    """Return a TIFF's first picture as (H, W) or (H, W, C), and the turn that makes it upright."""
    import tifffile

    with naming_causes(), tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_size(page.imagelength * page.imagedepth, page.imagewidth)
        if page.samplesperpixel > _MAX_TIFF_CHANNELS:
            raise BadImage(f"too large: it has {page.samplesperpixel:,} channels")
        has_codec = page.compression in tifffile.TIFF.DECOMPRESSORS
        if not (has_codec and page.predictor in tifffile.TIFF.UNPREDICTORS):
            if page.axes.startswith("S"):  # OpenCV would mix up the planes
                raise BadImage("this TIFF's compression needs `pip install imagecodecs`")
            return read_with_opencv(data), 1  # it turns a TIFF upright, as Pillow does
        samples = page.asarray(maxworkers=1, squeeze=False)  # (planes, depth, H, W, channels)
        planes = samples[:, 0]
        pixels = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        return pixels[..., :3], int(page.tags.valueof("Orientation", 1))


def read_with_opencv(data: bytes) -> np.ndarray:
    """Return a file's samples in their own type, as (H, W) or RGB (H, W, 3)."""
    import cv2

    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise BadImage("damaged or truncated file")
    return np.asarray(samples if samples.ndim == 2 else samples[..., 2::-1])
