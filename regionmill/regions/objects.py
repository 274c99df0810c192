"""Pick the whole, distinct objects among overlapping regions."""

import numpy as np

from regionmill.regions.bits import unpack

MIN_CONFIDENCE = 0.5
MAX_SHARED = 0.3  # of a region's area, with the objects picked before it


def pick_objects(
    bits: np.ndarray, areas: np.ndarray, confidences: np.ndarray, min_confidence: float | None
) -> np.ndarray:
    """Return the indices of the objects, surest first.

    `bits` and `confidences` have a row for each region, and `areas` one for each superpixel.
    """
    least = MIN_CONFIDENCE if min_confidence is None else min_confidence
    order = np.argsort(-confidences, kind="stable")
    taken = np.zeros(len(areas), bool)
    picked = []
    for index in order[confidences[order] >= least]:
        members = unpack(bits[index], len(areas))
        if areas[members & taken].sum() < MAX_SHARED * areas[members].sum():
            picked.append(index)
            taken |= members
    return np.array(picked, np.intp)
