"""Pick the whole, distinct objects among overlapping regions."""

import numpy as np

from regionmill.jit import kernel, trailing_zeros
from regionmill.regions.bits import as_words

MIN_CONFIDENCE = 0.33
MIN_CONFIDENCE_OF_FIRST = 0.15  # most photos are of something, so their likeliest object stays
MAX_SHARED = 0.3  # of a region's area, with the objects picked before it
# A region inside a picked object is a part of it, unless it is this small and this sure.
IN_FRONT_MAX_SHARE, IN_FRONT_MIN_CONFIDENCE = 0.2, 0.7


def pick_objects(
    bits: np.ndarray, areas: np.ndarray, confidences: np.ndarray, min_confidence: float | None
) -> np.ndarray:
    """Return the indices of the objects, surest first.

    Each is picked unless earlier ones cover much of it, which rules out their copies, their parts
    and their unions. `bits` and `confidences` have a row for each region, and `areas` one for each
    superpixel.
    """
    order = np.argsort(-confidences, kind="stable")
    least = np.full(len(order), MIN_CONFIDENCE if min_confidence is None else min_confidence)
    if min_confidence is None:
        least[:1] = MIN_CONFIDENCE_OF_FIRST
    likely = order[confidences[order] >= least]
    sure = confidences[likely] >= IN_FRONT_MIN_CONFIDENCE
    return likely[_pick(as_words(bits[likely]), areas, sure)]


@kernel
def _pick(words: np.ndarray, areas: np.ndarray, sure: np.ndarray) -> np.ndarray:
    """Take the regions in turn, and tell which of them the earlier picks leave free enough."""
    picked = np.zeros(len(words), np.bool_)
    smallest_owner = np.full(len(areas), np.inf)  # the least area of a superpixel's objects
    members = np.empty(len(areas), np.int64)
    for row in range(len(words)):
        count = area = 0
        for column in range(words.shape[1]):
            word = words[row, column]
            while word:
                members[count] = 64 * column + np.int64(trailing_zeros(word))
                word &= word - np.uint64(1)
                area += areas[members[count]]
                count += 1
        # A sure region may stand in front of an object this large, which then does not count.
        far_larger = area / IN_FRONT_MAX_SHARE if sure[row] else np.inf
        shared = 0
        for member in members[:count]:
            if smallest_owner[member] < far_larger:
                shared += areas[member]
        if shared < MAX_SHARED * area:
            picked[row] = True
            for member in members[:count]:
                smallest_owner[member] = min(smallest_owner[member], area)
    return picked
