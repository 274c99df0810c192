"""Learned contours, and superpixels that follow them."""

from dataclasses import dataclass

import cv2
import numpy as np

from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.recipe import Model
from regionmill.tasks.superpixels import blur, felzenszwalb, to_lab

STRIDE = 32  # of the contour network's coarsest level
MAX_SUPERPIXELS = 1200
K, BARRIER = 20, 16  # in Lab units: FH's scale, and the height of a certain contour


@dataclass(frozen=True)
class Oversegmentation:
    """labels: (h, w). lab: smoothed (3, h, w).
    contours: (h, w, 2) probabilities of any region's boundary and of an object's.
    features: the contour network's grid, which spans the image.
    """

    labels: np.ndarray
    lab: np.ndarray
    contours: np.ndarray
    features: np.ndarray


def superpixels(image: np.ndarray, model: Model) -> Oversegmentation:
    height, width = image.shape[:2]
    size = tuple(max(round(side / STRIDE), 2) * STRIDE for side in (width, height))
    planes = np.array(cv2.split(cv2.resize(image, size)), np.float32)
    contours, features = run_network(model, "contours", planes[None])
    contours = cv2.resize(contours[0], (width, height))
    lab = blur(to_lab(image), 0.7)
    barriers = BARRIER * (contours[..., 0] + contours[..., 1])
    min_area = max(height * width // 9000, 3)
    labels = felzenszwalb(lab, K, min_area, MAX_SUPERPIXELS, barriers)
    return Oversegmentation(labels, lab, contours, features[0])
