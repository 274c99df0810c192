"""Masks that are saved as pictures, with an id or a colour for each object."""

from regionmill.storage.mask_pictures.instances import (
    JPEG_EXTENSIONS,
    read,
    read_panoptic,
    usual_background,
)

__all__ = ["JPEG_EXTENSIONS", "read", "read_panoptic", "usual_background"]
