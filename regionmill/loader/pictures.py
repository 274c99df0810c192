"""Decode a sample's image, no larger than its views need."""

import math

from PIL import Image

from regionmill.storage import images
from regionmill.storage.images.reduction import Size, divisor_for

_JPEG = b"\xff\xd8"
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, exif: int, orientation: str, reduction: float) -> Image.Image:
    """Return a file's RGB picture in the frame `orientation`.

    `exif` is the file's orientation. `reduction` is how many times the views will shrink the
    picture: a JPEG may then come out smaller.
    """

    def needed(size: Size) -> Size:
        height, width = size
        return math.ceil(height / reduction), math.ceil(width / reduction)

    if data.startswith(_JPEG):
        with images.opened(data) as jpeg:
            # The usual kind of file stays in Pillow, without the copies to and from an array.
            if jpeg.mode == "RGB":
                size = jpeg.height, jpeg.width
                divisor = divisor_for(size, needed(size))
                jpeg.draft(None, (jpeg.width // divisor, jpeg.height // divisor))
                jpeg.load()
                is_turned = orientation == "upright" and exif != 1
                return jpeg.transpose(_TO_UPRIGHT[exif]) if is_turned else jpeg
    return Image.fromarray(images.load(data, orientation, needed).pixels)
