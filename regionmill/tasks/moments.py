"""Moments of pixel positions. They add up, so a region's are the sum of its superpixels'."""

import numpy as np

from regionmill.jit import kernel


@kernel
def position_moments(labels: np.ndarray, count: int) -> np.ndarray:
    """Return the sums of 1, x, y, xx, xy and yy under each label of (h, w): float64 (count, 6).

    Positions are those of the pixels' centres, which lie at halves.
    """
    totals = np.zeros((count, 6))
    height, width = labels.shape
    for row in range(height):
        stop = 0
        while stop < width:
            label, start = labels[row, stop], stop
            while stop < width and labels[row, stop] == label:
                stop += 1
            run, x, y = stop - start, (start + stop) / 2, row + 0.5
            totals[label, 0] += run
            totals[label, 1] += run * x
            totals[label, 2] += run * y
            totals[label, 3] += run * (x * x + (run * run - 1) / 12)
            totals[label, 4] += run * x * y
            totals[label, 5] += run * y * y
    return totals


def central_moments(moments: np.ndarray) -> tuple[np.ndarray, ...]:
    """From rows of `position_moments`, return the means x and y, and covariances xx, xy and yy."""
    _, x, y, xx, xy, yy = (moments / moments[:, :1]).T
    return x, y, xx - x * x, xy - x * y, yy - y * y


def ellipses(moments: np.ndarray) -> np.ndarray:
    """From rows of `position_moments`, return (n, 5): x, y, long and short half-axis, and angle."""
    x, y, xx, xy, yy = central_moments(moments)
    mean = (xx + yy) / 2 + 1 / 12  # a pixel is a square, so even a line of them has a width
    spread = np.hypot((xx - yy) / 2, xy)
    long, short = 2 * np.sqrt(mean + spread), 2 * np.sqrt(mean - spread)
    return np.stack([x, y, long, short, np.arctan2(2 * xy, xx - yy) / 2], axis=1)
