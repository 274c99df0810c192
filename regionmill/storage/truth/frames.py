"""Decide whether labels were drawn on a photo's stored pixels or on its upright picture.

After a quarter turn, the labels' size tells. After a half turn or a mirroring it cannot, so the
set's other photos decide, or else how well the labels fit in each frame.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from regionmill.errors import RegionmillError
from regionmill.regions.exif import TURNS
from regionmill.storage import files


def other_size(size: tuple[int, int], exif: int) -> tuple[int, int]:
    """Return an image's height and width in its other frame: upright for stored, or the reverse."""
    height, width = size
    transposed, _, _ = TURNS[exif]
    return (width, height) if transposed else (height, width)


def choose_frame(
    shown: Collection[str], fits: Mapping[str, float], photos: int, margin: float
) -> str | None:
    """Return the frame of the labels whose size fits both, or None if it would be a guess.

    Parameters
    ----------
    shown : collection of str
        The frames of the set's labels whose size fits only one.
    fits : dict
        For "stored" and "upright", the mean of some measure of fit over the undecided photos.
    photos : int
        How many those are.
    margin : float
        A lead that chance seldom gives the wrong frame on one photo. More photos need less.
    """
    if shown:
        return next(iter(shown)) if len(shown) == 1 else None
    lead = fits["upright"] - fits["stored"]
    if abs(lead) <= margin / math.sqrt(photos):
        return None
    return "upright" if lead > 0 else "stored"


def unknown_frame(truth_url: str, key: str) -> RegionmillError:
    """Return the error for labels whose frame nothing tells, such as those of the image `key`."""
    return files.refusal(
        truth_url,
        f"{key or 'a photo'} has an EXIF orientation, and nothing shows which way up it was "
        "labelled. Give --truth-orientation upright if the labelling tool showed photos as a "
        "viewer does, or stored if it ignored EXIF, as for COCO and VOC",
    )
