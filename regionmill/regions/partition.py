"""A partition of the image from overlapping proposals, for DetCon-style training."""

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.jit import kernel, trailing_zeros
from regionmill.regions.bits import as_words

MAX_REGIONS = 65536
_MIN_KEPT = 0.5  # of a proposal's area; below that its region is a sliver left by a near-twin
_WHOLE_IMAGE = 0.9  # a proposal above this share of the image says no more than region 0 does


def superpixel_regions(bits: np.ndarray, areas: np.ndarray, n: int) -> np.ndarray:
    """Give each superpixel one of at most `n` regions: uint8 up to 256 regions, else uint16.

    `bits` has a row for each proposal, and `areas` a number of pixels for each superpixel.
    Proposals become regions 1, 2, ... best first, the smaller on top where two overlap, and 0 is
    the rest. One is passed over if it, or an earlier region, would keep under half of its area.
    """
    if not 1 <= n <= MAX_REGIONS:
        raise RegionmillError(f"a partition has 1 to {MAX_REGIONS} regions, not {n}")
    regions = _claim(as_words(bits), areas, n)
    return regions.astype(np.uint8 if n <= 256 else np.uint16)


@kernel
def _claim(words: np.ndarray, areas: np.ndarray, n: int) -> np.ndarray:
    owner = np.zeros(len(areas), np.int64)  # each superpixel's region
    members = np.empty(len(areas), np.int64)
    full = np.zeros(min(n, len(words) + 1), np.int64)  # the area of each region's proposal
    kept = np.zeros(len(full), np.int64)  # how much of that the region still owns
    lost = np.zeros(len(full), np.int64)  # how much the next proposal would take from it
    for label in range(len(areas)):
        full[0] += areas[label]  # region 0 begins as the whole image
    regions = 1
    for proposal in range(len(words)):
        if regions == n:
            break
        count = area = 0
        for column in range(words.shape[1]):
            word = words[proposal, column]
            while word:
                members[count] = 64 * column + np.int64(trailing_zeros(word))
                area += areas[members[count]]
                count += 1
                word &= word - np.uint64(1)
        if area == 0 or area > _WHOLE_IMAGE * full[0]:
            continue

        lost[:regions] = 0
        won = 0
        for label in members[:count]:
            if full[owner[label]] > area:
                lost[owner[label]] += areas[label]
                won += areas[label]
        fits = won >= _MIN_KEPT * area
        for region in range(1, regions):
            fits &= kept[region] - lost[region] >= _MIN_KEPT * full[region]
        if not fits:
            continue

        for label in members[:count]:
            if full[owner[label]] > area:
                kept[owner[label]] -= areas[label]
                owner[label] = regions
        full[regions], kept[regions] = area, won
        regions += 1
    return owner
