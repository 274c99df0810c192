"""Tell anti-aliasing in a mask from instances, and remove it.

An instance has pixels in flat areas. A blend lies on a slope between two such colours.
"""

from __future__ import annotations

import numpy as np

SOLID = 0.3  # the least share of an area's pixels that are flat
_MIN_CONTRAST = 32  # between drawn colours; values that are closer are ids
_MAX_COLOURS = 64
_MIN_SOFT_SHARE = 0.02  # of the pixels on edges
_EDGE_WIDTH = 5  # pixels on each side, within which a blend looks for its two colours


def harden(labels: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Give each blended pixel the most similar solid colour near it, if the mask has soft edges.

    `labels` is uint16 (H, W), and indexes `colours`, which is int (n, channels).
    """
    areas = np.bincount(labels.ravel(), minlength=len(colours))
    flatness = flat_shares(labels, len(colours))
    if flatness.min() >= SOLID:
        return labels
    sloped = _on_slope(colours.astype(np.int16)[labels])
    sloped_shares = np.bincount(labels[sloped], minlength=len(colours)) / areas
    candidates = np.flatnonzero((flatness >= 0.1) & (sloped_shares < 0.5))
    if not 1 <= len(candidates) <= _MAX_COLOURS * 4:
        return labels

    solid: list[int] = []
    for label in candidates[np.argsort(-areas[candidates])].tolist():
        if _contrasts(colours[[label]], colours[solid]).min(initial=255) >= _MIN_CONTRAST:
            solid.append(label)
        elif flatness[label] >= SOLID:
            return labels  # two flat areas of nearly one value: these are ids
    may_be_wide = len(solid) == 2  # between two colours, any blur is plain to see
    if len(solid) == 1:  # what is drawn is too thin to be flat anywhere
        from_background = _contrasts(colours, colours[solid])[:, 0]
        if from_background.max() < _MIN_CONTRAST:
            return labels
        solid.append(int(from_background.argmax()))
    contrasts = _contrasts(colours, colours[solid]).min(axis=1)
    blended = (contrasts > 0)[labels]
    # Resampling also leaves faint ripples, which are on no slope and tell nothing.
    distinct = (contrasts >= _MIN_CONTRAST // 2)[labels]
    if len(solid) > _MAX_COLOURS or not distinct.any() or sloped[distinct].mean() < 0.5:
        return labels
    if blended.sum() < _MIN_SOFT_SHARE * (areas * (1 - flatness)).sum():
        return labels  # a tiny object that happens to lie between two others
    hardened, near_share = _snap(labels, colours, sorted(solid), blended)
    return hardened if may_be_wide or near_share >= 0.9 else labels  # else a photo with flat areas


def is_black_and_white(greys: np.ndarray) -> bool:
    """Whether 8-bit greys (H, W) are a mask of 0 and 255 with noise, such as a JPEG's."""
    noise = (greys > 0) & (greys < 255)
    if not (noise & (greys >= 128)).any() or flat_pixels(greys)[noise].mean() >= 0.5:
        return False
    black = np.count_nonzero(greys < _MIN_CONTRAST)
    white = np.count_nonzero(greys > 255 - _MIN_CONTRAST)
    return bool(4 * (greys.size - black - white) < min(black, white))


def flat_shares(labels: np.ndarray, count: int) -> np.ndarray:
    """Float (count,): the share of each label's pixels that are flat."""
    areas = np.bincount(labels.ravel(), minlength=count)
    return np.bincount(labels[flat_pixels(labels)], minlength=count) / areas.clip(1)


def flat_pixels(labels: np.ndarray) -> np.ndarray:
    """Bool (H, W): the pixels that equal their neighbours below and to the right."""
    flat = np.zeros(labels.shape, bool)
    corner = labels[:-1, :-1]
    flat[:-1, :-1] = (corner == labels[1:, :-1]) & (corner == labels[:-1, 1:])
    return flat


def _contrasts(colours: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The greatest difference in any channel, for each pair: (colours, others)."""
    return np.abs(colours[:, None] - others[None]).max(axis=2)


def _on_slope(pixels: np.ndarray) -> np.ndarray:
    """Bool (H, W): the pixels with both a lower and a higher neighbour, in some channel."""
    import cv2  # slow to import, and most masks never get here

    window = np.ones((3, 3), np.uint8)
    lowest = cv2.erode(pixels, window).reshape(pixels.shape)
    highest = cv2.dilate(pixels, window).reshape(pixels.shape)
    return ((lowest < pixels) & (pixels < highest)).any(axis=2)


def _snap(
    labels: np.ndarray, colours: np.ndarray, solid: list[int], blended: np.ndarray
) -> tuple[np.ndarray, float]:
    """The hardened labels, and the share of the blended pixels that lie near a solid colour."""
    import cv2

    window = np.ones((2 * _EDGE_WIDTH + 1,) * 2, np.uint8)
    own = labels[blended]
    choices, costs = own.copy(), np.full(len(own), np.inf)
    near_any = np.zeros(len(own), bool)
    for label in solid:
        near = cv2.dilate((labels == label).view(np.uint8), window)[blended] > 0
        near_any |= near
        distances = np.linalg.norm(colours - colours[label], axis=1)[own]
        if len(solid) > 2:  # a blend of two colours may look like a third
            distances[~near] += 1e4
        choices[distances <= costs] = label
        costs = np.minimum(costs, distances)
    hardened = labels.copy()
    hardened[blended] = choices
    return hardened, float(near_any.mean())
