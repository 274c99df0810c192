"""The one layer of compact superpixels on which every cue is observed."""

from dataclasses import dataclass

import cv2
import numpy as np

from regionmill.tasks.adjacency import Adjacency, Cracks, adjacency
from regionmill.tasks.superpixels import blur, slic, to_lab

SUPERPIXELS = 1000
MIN_SIZE = 4  # pixels across


@dataclass(frozen=True)
class Layer:
    """lab: CIELAB planes (3, h, w). smooth: the same, blurred.
    gradients: (2, 3, h, w), the smooth planes' slopes in x and in y.
    """

    lab: np.ndarray
    smooth: np.ndarray
    gradients: np.ndarray
    labels: np.ndarray
    graph: Adjacency
    cracks: Cracks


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
    return Layer(lab, smooth, gradients, labels, graph, cracks)
