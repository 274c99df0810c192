"""Read a stored image together with its proposals, for a picture."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from regionmill.regions import drawing
from regionmill.regions.proposals import Proposals
from regionmill.storage import images
from regionmill.storage.store.image import Image
from regionmill.storage.store.selection import Selection


class View(NamedTuple):
    """An image and its proposals in one frame. The pixels may be a smaller copy of the image."""

    pixels: np.ndarray
    proposals: Proposals


def view(image: Image, selection: Selection, side: int | None = None) -> View:
    """Read an image and its selected proposals, to be drawn with a longer side of `side`.

    By default, that is the side at which `drawing.overlay` draws them.
    """
    proposals = selection(image)
    side = side or drawing.drawn_side(proposals)
    return View(pixels_to_draw(image.read(), selection.orientation, side), proposals)


def pixels_to_draw(image: images.ImageLike, orientation: str, side: int) -> np.ndarray:
    """Decode an image, and a large JPEG only as finely as a longer side of `side` needs."""

    def needed(size: tuple[int, int]) -> tuple[int, int]:
        height, width = size
        return max(height * side // max(size), 1), max(width * side // max(size), 1)

    return images.load(image, orientation, needed).pixels
