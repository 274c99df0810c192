"""Turn files, PIL images, arrays and tensors into 8-bit RGB pixels."""

from regionmill.storage.images.decoding import (
    HEADER_BYTES,
    ImageLike,
    Picture,
    as_pixels,
    load,
    size_in_header,
    stored_frame,
    turn_upright,
)
from regionmill.storage.images.formats import (
    EXTENSIONS,
    HEIF_EXTENSIONS,
    MAX_PIXELS,
    NEEDS_HEIF,
    BadImage,
    can_read_heif,
    opened,
)

__all__ = [
    "EXTENSIONS",
    "HEADER_BYTES",
    "HEIF_EXTENSIONS",
    "MAX_PIXELS",
    "NEEDS_HEIF",
    "BadImage",
    "ImageLike",
    "Picture",
    "as_pixels",
    "can_read_heif",
    "load",
    "opened",
    "size_in_header",
    "stored_frame",
    "turn_upright",
]
