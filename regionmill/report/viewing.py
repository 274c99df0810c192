"""Read a stored image together with its proposals, for a picture."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from regionmill.regions.proposals import Proposals
from regionmill.storage import images
from regionmill.storage.store.image import Image
from regionmill.storage.store.selection import Selection


class View(NamedTuple):
    """An image and its proposals in one frame. The pixels may be a smaller copy of the image."""

    pixels: np.ndarray
    proposals: Proposals


def view(image: Image, selection: Selection, side: int) -> View:
    """Read an image and its selected proposals, to be drawn with a longer side of `side`."""
    return View(pixels_to_draw(image.read(), selection.orientation, side), selection(image))


def pixels_to_draw(image: images.ImageLike, orientation: str, side: int) -> np.ndarray:
    """Decode an image, and a large JPEG only as finely as a longer side of `side` needs."""

    def needed(size: tuple[int, int]) -> tuple[int, int]:
        height, width = size
        return max(height * side // max(size), 1), max(width * side // max(size), 1)

    return images.load(image, orientation, needed).pixels
