"""The one layer of compact superpixels on which every cue is observed."""

from dataclasses import dataclass

import cv2
import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import Adjacency, Cracks, adjacency
from regionmill.tasks.superpixels import blur, slic, to_lab

SUPERPIXELS = 1000
MIN_SIZE = 4  # pixels across


@dataclass(frozen=True)
class Layer:
    """lab: CIELAB planes (3, h, w). smooth: the same, blurred.
    gradients: (2, 3, h, w), the smooth planes' slopes in x and in y.
    moments: (n, 6), see `moments`.
    """

    lab: np.ndarray
    smooth: np.ndarray
    gradients: np.ndarray
    labels: np.ndarray
    graph: Adjacency
    cracks: Cracks
    moments: np.ndarray


def superpixels(image: np.ndarray) -> Layer:
    """About as many superpixels at any image size, so that the cues mean the same at each."""
    lab = to_lab(image)
    smooth = blur(lab, 1.0)
    gradients = np.empty((2, *lab.shape), np.float32)
    for channel, plane in enumerate(smooth):
        for axis in range(2):
            cv2.Sobel(plane, -1, 1 - axis, axis, gradients[axis, channel], ksize=1, scale=0.5)
    labels = slic(lab, max(MIN_SIZE, (lab[0].size / SUPERPIXELS) ** 0.5))
    graph, cracks = adjacency(labels)
    return Layer(lab, smooth, gradients, labels, graph, cracks, moments(labels, len(graph)))


@kernel
def moments(labels: np.ndarray, count: int) -> np.ndarray:
    """Sums of 1, x, y, xx, xy and yy under each label. Pixel centres lie at halves."""
    totals = np.zeros((count, 6))
    height, width = labels.shape
    for row in range(height):
        start = 0
        for stop in range(1, width + 1):
            if stop < width and labels[row, stop] == labels[row, start]:
                continue
            label, run = labels[row, start], stop - start
            x, y = (start + stop) / 2, row + 0.5
            totals[label, 0] += run
            totals[label, 1] += run * x
            totals[label, 2] += run * y
            totals[label, 3] += run * (x * x + run * run / 12)
            totals[label, 4] += run * x * y
            totals[label, 5] += run * (y * y + 1 / 12)
            start = stop
    return totals


def ellipses(sums: np.ndarray) -> np.ndarray:
    """From rows of `moments`, the ellipses' x, y, long and short half-axes, and angle."""
    _, x, y, xx, xy, yy = (sums / sums[:, :1]).T
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    mean, spread = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    long, short = 2 * np.sqrt(mean + spread), 2 * np.sqrt(mean - spread)
    return np.stack([x, y, long, short, np.arctan2(2 * xy, xx - yy) / 2], axis=1)
