"""A stored image together with its proposals, for pictures."""

from __future__ import annotations

import numpy as np

from regionmill.regions.proposals import Proposals
from regionmill.storage import images
from regionmill.storage.store.reader import Image, Store


def view(store: Store, image: Image, orientation: str) -> tuple[np.ndarray, Proposals]:
    """The pixels and the proposals in one frame, whichever frame the store keeps."""
    pixels, exif = images.decode(image.read(), orientation)
    proposals = image.proposals
    if orientation != store.settings["orientation"]:
        proposals = proposals.turned(exif) if orientation == "upright" else proposals.unturned(exif)
    return pixels, proposals
