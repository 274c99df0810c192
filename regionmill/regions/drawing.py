"""Pictures of proposals: all on one image, or each on a tile of its own."""

import cv2
import numpy as np

from regionmill.regions import painting
from regionmill.regions.painting import encode, trace
from regionmill.regions.proposals import Proposals

__all__ = ["drawn_side", "encode", "fitted", "overlay", "tiles", "trace"]

_MIN_SIDE, _USUAL_MAX_SIDE = 400, 1600


def overlay(pixels: np.ndarray, proposals: Proposals, *, boxes: bool = False) -> np.ndarray:
    """Draw all proposals on their image, each tinted, outlined and numbered from 0.

    Parameters
    ----------
    pixels : uint8 (H, W, 3)
        The image, RGB.
    proposals : Proposals
        Its proposals. More than a few dozen hide one another.
    boxes : bool
        Whether to draw their boxes too.

    Returns
    -------
    uint8 (h, w, 3)
        The picture, with a longer side of 400 to 1,600 pixels, or of the search's resolution.

    Examples
    --------
    >>> Image.fromarray(overlay(pixels, proposals[:10]))
    """
    picture, shown = fitted(pixels, proposals, drawn_side(proposals))
    return painting.overlay(picture, shown.label_map, shown.bits, boxes)


def tiles(pixels: np.ndarray, proposals: Proposals, *, boxes: bool = False) -> np.ndarray:
    """Draw each proposal on a tile of its own, in which the rest of the image is dimmed.

    Parameters
    ----------
    pixels, proposals, boxes
        As for `overlay`.

    Returns
    -------
    uint8 (h, w, 3)
        A sheet of tiles, each with a longer side of 320 pixels. A small region's is a close-up.

    Examples
    --------
    >>> Image.fromarray(tiles(pixels, proposals[:10], boxes=True))
    """
    picture, shown = fitted(pixels, proposals, drawn_side(proposals))
    return painting.tiles(picture, shown.label_map, shown.bits, boxes)


def drawn_side(proposals: Proposals) -> int:
    """Return the longer side at which proposals are drawn, which loses none of their detail."""
    most = max(_USUAL_MAX_SIDE, *proposals.label_map.cells.shape)
    return min(max(*proposals.size, _MIN_SIDE), most)


def fitted(pixels: np.ndarray, proposals: Proposals, side: int) -> tuple[np.ndarray, Proposals]:
    """Return an image and its proposals, resized so that the longer side is `side`."""
    shown = proposals.on(proposals.label_map.resized(side))
    return cv2.resize(pixels, shown.size[::-1], interpolation=cv2.INTER_AREA), shown
