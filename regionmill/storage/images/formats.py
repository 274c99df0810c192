"""Open image files with Pillow, and name the cause when that fails."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec

from PIL import ExifTags, Image

from regionmill.errors import RegionmillError

MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses a file
HEIF_EXTENSIONS = frozenset({".heic", ".heif", ".hif"})
EXTENSIONS = HEIF_EXTENSIONS | frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".j2k"}
)
NEEDS_HEIF = "HEIC needs `pip install 'regionmill[heic]'`"

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_PNG_MARK = b"\x89PNG\r\n\x1a\n"
_PNG_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_MAX_PNG_TEXT = 1_000_000  # in all; Pillow refuses a file for one chunk of 1 MiB


class BadImage(RegionmillError):
    """The bytes hold no usable picture, so reading them again will not help."""


class UnknownFormat(BadImage):
    """Pillow cannot open the bytes as any of the supported formats."""


@cache
def can_read_heif() -> bool:
    return find_spec("pillow_heif") is not None


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Open a file's bytes with Pillow. Whatever fails while it is open raises `BadImage`."""
    if not data:
        raise BadImage("empty file")
    with naming_causes(), _open(data) as image:
        check_size(image.height, image.width)
        if image.format == "TIFF":
            _allocate(image)
        yield image


@contextmanager
def naming_causes() -> Iterator[None]:
    """Turn whatever a decoder raises into `BadImage`."""
    try:
        yield
    except (RegionmillError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"too large: past the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # decoders raise a dozen types on damaged files
        if "truncated" in str(error).lower():
            raise BadImage("truncated file") from None
        raise BadImage(f"damaged or truncated file: {error}") from None


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise BadImage(f"too large: {width}x{height} is past the limit of {MAX_PIXELS:,} pixels")
    if height * width == 0:
        raise BadImage(f"empty image: {width}x{height}")


def _open(data: bytes) -> Image.Image:
    """Open a file as `Image.open` does, but without its warning about sizes within our limit.

    Pillow's limit and Python's warning filters are global, so changing either would also lower
    the guard of the caller's own program.
    """
    formats: tuple[str, ...] = _FORMATS
    if data.startswith(_PNG_MARK):
        data = _without_large_text(data)
    elif _is_heif(data):
        _register_heif()
        formats = ("HEIF",)
    Image.preinit()  # loads the commonest formats
    for name in formats:
        if name not in Image.OPEN:
            Image.init()  # loads all the others, which takes a while
        factory, accepts = Image.OPEN[name]
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # a damaged header
            if accepts is None or accepts(data[:16]):
                return factory(io.BytesIO(data), "")
    raise UnknownFormat("not an image: unknown format, or a damaged header")


def _allocate(tiff: Image.Image) -> None:
    """Give a large TIFF the memory for its pixels, since Pillow would warn when it does so."""
    if tiff.width * tiff.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS):
        tags = tiff.getexif()
        stored_size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        tiff.im = Image.new(tiff.mode, stored_size, None).im


def _is_heif(data: bytes) -> bool:
    """Whether the file's first box names a brand of HEIC. AVIF has the same box."""
    if data[4:8] != b"ftyp":
        return False
    brands = data[8 : int.from_bytes(data[:4])]
    return b"hei" in brands or b"hev" in brands


@cache
def _register_heif() -> None:
    if not can_read_heif():
        raise BadImage(NEEDS_HEIF)
    import pillow_heif

    pillow_heif.register_heif_opener()


def _without_large_text(png: bytes) -> bytes:
    """Drop the text and profiles for which Pillow would refuse a valid PNG.

    Its limit is a global, and raising that would also lower the guard of the caller's program.
    """
    kept = []
    start = 0  # of the run of chunks that is being kept
    position = len(_PNG_MARK)
    room = _MAX_PNG_TEXT
    while position < len(png):
        kind = png[position + 4 : position + 8]
        stop = position + 12 + int.from_bytes(png[position : position + 4])  # length, kind and CRC
        if kind in _PNG_TEXT_CHUNKS:
            length = _text_length(kind, png[position + 8 : stop - 4], room)
            if length > room:
                kept.append(png[start:position])
                start = stop
            else:
                room -= length
        elif kind == b"IEND" or not kind.isalpha():
            break
        position = stop
    return b"".join([*kept, png[start:]])


def _text_length(kind: bytes, chunk: bytes, limit: int) -> int:
    """Return the length of a chunk's text when unpacked, counting only just past `limit`."""
    text = chunk.partition(b"\0")[2]  # after the keyword
    if kind == b"tEXt" or (kind == b"iTXt" and text[:1] == b"\0"):
        return len(text)
    packed = text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[1:]
    try:
        return len(zlib.decompressobj().decompress(packed, limit + 1))
    except zlib.error:
        return 0  # Pillow passes over it too
