"""Decode a sample's image, no larger than its views need."""

import math
from contextlib import nullcontext

from PIL import Image

from regionmill.loader.views import Size
from regionmill.progress import size_warning_hidden
from regionmill.storage import images
from regionmill.storage.store.records import Record

_JPEG = b"\xff\xd8"
_SHARPNESS_MARGIN = 1.5  # how much larger than a view a reduced JPEG stays, as in `images.load`
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, record: Record, orientation: str, reduction: float) -> Image.Image:
    """Return a file's RGB picture in the frame `orientation`.

    `reduction` is how many times the views will shrink it. A JPEG may then come out smaller.
    """

    def needed(size: Size) -> Size:
        height, width = size
        return math.ceil(height / reduction), math.ceil(width / reduction)

    # Only large photos hide the warning, since changing the filters makes Python repeat others.
    is_large = math.prod(record.size) > (Image.MAX_IMAGE_PIXELS or math.inf)
    with size_warning_hidden() if is_large else nullcontext():
        picture = _colour_jpeg(data, reduction)
        if picture is None:
            return Image.fromarray(images.load(data, orientation, needed).pixels)
    if orientation == "upright" and record.exif != 1:
        return picture.transpose(_TO_UPRIGHT[record.exif])
    return picture


def _colour_jpeg(data: bytes, reduction: float) -> Image.Image | None:
    """Decode the usual kind of file without the copies to and from an array. None for others."""
    if not data.startswith(_JPEG):
        return None
    with images.opened(data) as picture:
        if picture.mode != "RGB":
            return None
        divisor = int(reduction / _SHARPNESS_MARGIN)
        if divisor > 1:
            width, height = picture.size
            picture.draft("RGB", (math.ceil(width / divisor), math.ceil(height / divisor)))
        picture.load()
        return picture
