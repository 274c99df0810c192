"""A stored image together with its proposals, for pictures."""

from __future__ import annotations

from typing import Any

import numpy as np

from regionmill.regions.proposals import Proposals
from regionmill.storage import images
from regionmill.storage.store.image import Image
from regionmill.storage.store.reader import Store


def view(
    store: Store, image: Image, orientation: str, **selection: Any
) -> tuple[np.ndarray, Proposals]:
    """The pixels and the proposals in one frame, whichever frame the store keeps.

    `selection` has the keywords of `Proposals.filter`.
    """
    pixels, exif = images.decode(image.read(), orientation)
    proposals = image.proposals.filter(**selection) if selection else image.proposals
    return pixels, proposals.reoriented(exif, store.settings["orientation"], orientation)
