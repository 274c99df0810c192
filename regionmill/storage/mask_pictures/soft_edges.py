"""Tell anti-aliasing in a mask from instances, and remove it.

An instance has pixels in flat areas. A blend lies on a slope between two such solid colours.
Throughout, `labels` is uint16 (H, W) and indexes `colours`, which is int (n, channels).
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from regionmill.regions.labelmap import LabelMap

SOLID = 0.3  # the least share of an area's pixels that are flat
MIN_CONTRAST = 32  # between drawn colours; values that are closer are ids
_MAX_COLOURS = 64
_MIN_SOFT_SHARE = 0.02  # of the pixels on edges
_EDGE_WIDTH = 5  # pixels on each side, within which a blend looks for its two colours


class Areas(NamedTuple):
    """The number of each label's pixels, and of those that are flat."""

    total: np.ndarray
    flat: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, count: int) -> Areas:
        total = LabelMap.stretched(labels, (labels.shape[0], labels.shape[1]), count).areas
        return cls(total, total - np.bincount(labels[~_flat_pixels(labels)], minlength=count))

    @property
    def flat_shares(self) -> np.ndarray:
        return self.flat / self.total.clip(1)


def harden(labels: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Give each blended pixel the most similar solid colour near it, if the mask has soft edges."""
    areas = Areas.of(labels, len(colours))
    if areas.flat_shares.min() >= SOLID:
        return labels
    on_slopes = _count_on_slopes(labels, colours)
    solid = _solid_colours(colours, areas, on_slopes)
    if not 1 <= len(solid) <= _MAX_COLOURS:
        return labels
    may_be_wide = len(solid) == 2  # between two colours, any blur is plain to see
    if len(solid) == 1:  # what is drawn is too thin to be flat anywhere
        from_background = _contrasts(colours, colours[solid])[:, 0]
        if from_background.max() < MIN_CONTRAST:
            return labels
        solid.append(int(from_background.argmax()))

    contrasts = _contrasts(colours, colours[solid]).min(axis=1)
    is_blend = contrasts > 0
    # Resampling also leaves faint ripples, which are on no slope and tell nothing.
    is_distinct = contrasts >= MIN_CONTRAST // 2
    if not is_distinct.any() or on_slopes[is_distinct].sum() < areas.total[is_distinct].sum() / 2:
        return labels
    if areas.total[is_blend].sum() < _MIN_SOFT_SHARE * (areas.total - areas.flat).sum():
        return labels  # a tiny object that happens to lie between two others
    hardened, near_share = _snap(labels, colours, sorted(solid), np.nonzero(is_blend[labels]))
    return hardened if may_be_wide or near_share >= 0.9 else labels  # else a photo with flat areas


def is_black_and_white(greys: np.ndarray) -> bool:
    """Return whether 8-bit greys (H, W) are a mask of 0 and 255 with noise, such as a JPEG's."""
    noise = (greys > 0) & (greys < 255)
    if not (noise & (greys >= 128)).any() or _flat_pixels(greys)[noise].mean() >= 0.5:
        return False
    black = np.count_nonzero(greys < MIN_CONTRAST)
    white = np.count_nonzero(greys > 255 - MIN_CONTRAST)
    return bool(4 * (greys.size - black - white) < min(black, white))


def _flat_pixels(labels: np.ndarray) -> np.ndarray:
    """Mark the pixels that equal their neighbours below and to the right: bool (H, W)."""
    flat = np.zeros(labels.shape, bool)
    corner = labels[:-1, :-1]
    flat[:-1, :-1] = (corner == labels[1:, :-1]) & (corner == labels[:-1, 1:])
    return flat


def _contrasts(colours: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the greatest difference in any channel, for each pair: (colours, others)."""
    return np.abs(colours[:, None] - others[None]).max(axis=2)


def _solid_colours(colours: np.ndarray, areas: Areas, on_slopes: np.ndarray) -> list[int]:
    """Return the labels that were drawn with, largest first, or none if the values are ids."""
    flat_shares = areas.flat_shares
    candidates = np.flatnonzero((flat_shares >= 0.1) & (on_slopes < areas.total / 2))
    if len(candidates) > 4 * _MAX_COLOURS:
        return []
    solid: list[int] = []
    for label in candidates[np.argsort(-areas.total[candidates])].tolist():
        if _contrasts(colours[[label]], colours[solid]).min(initial=255) >= MIN_CONTRAST:
            solid.append(label)
        elif flat_shares[label] >= SOLID:
            return []  # two flat areas of nearly one value
    return solid


def _count_on_slopes(labels: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Count each label's pixels that have both a lower and a higher neighbour, in some channel."""
    import cv2  # slow to import, and most masks never get here

    padded = np.pad(labels, 1, mode="edge")
    varies = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    rows, cols = np.divmod(np.flatnonzero(varies), labels.shape[1])  # few, in a real mask
    colours = colours.astype(np.int16)
    own = lowest = highest = colours[labels[rows, cols]]
    for down, right in product(range(3), repeat=2):
        neighbours = colours[padded[rows + down, cols + right]]
        lowest, highest = np.minimum(lowest, neighbours), np.maximum(highest, neighbours)
    on_slope = ((lowest < own) & (own < highest)).any(axis=1)
    return np.bincount(labels[rows, cols][on_slope], minlength=len(colours))


def _snap(
    labels: np.ndarray, colours: np.ndarray, solid: list[int], blends: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, float]:
    """Return the hardened labels, and the share of the blends that lie near a solid colour.

    `blends` has the rows and the columns of the blended pixels.
    """
    import cv2

    window = np.ones((2 * _EDGE_WIDTH + 1,) * 2, np.uint8)
    own = labels[blends]
    choices, costs = own.copy(), np.full(len(own), np.inf)
    near_any = np.zeros(len(own), bool)
    for label in solid:
        near = cv2.dilate((labels == label).view(np.uint8), window)[blends] > 0
        near_any |= near
        distances = np.linalg.norm(colours - colours[label], axis=1)[own]
        if len(solid) > 2:  # a blend of two colours may look like a third
            distances[~near] += 1e4
        choices[distances <= costs] = label
        costs = np.minimum(costs, distances)
    hardened = labels.copy()
    hardened[blends] = choices
    return hardened, float(near_any.mean())
