"""The one layer of compact superpixels on which every cue is observed."""

from dataclasses import dataclass

import cv2
import numpy as np

from regionmill.tasks.adjacency import Adjacency, Cracks, adjacency
from regionmill.tasks.recipe import working_image
from regionmill.tasks.superpixels import blur, slic, to_lab

SUPERPIXELS = 1000
MIN_SIZE = 4  # pixels across
MAX_PIXELS = 250_000  # the detectors know one scale, so a larger image is observed shrunk


@dataclass(frozen=True)
class Layer:
    """The image as the cues see it, (h, w), and its superpixels.

    image: RGB. lab: CIELAB planes (3, h, w). smooth: the same, blurred.
    gradients: (2, 3, h, w), the smooth planes' slopes in x and in y.
    full_labels: `labels` at the size of the image that was given, for the proposals' outlines.
    """

    image: np.ndarray
    lab: np.ndarray
    smooth: np.ndarray
    gradients: np.ndarray
    labels: np.ndarray
    full_labels: np.ndarray
    graph: Adjacency
    cracks: Cracks


def superpixels(image: np.ndarray) -> Layer:
    """Cut an image of any size into about `SUPERPIXELS`, so that the cues always mean the same."""
    lab = to_lab(image)
    labels = full_labels = slic(lab, max(MIN_SIZE, (lab[0].size / SUPERPIXELS) ** 0.5))
    if labels.size > MAX_PIXELS:
        image = working_image(image)
        lab = to_lab(image)
        labels, full_labels = _shrunk(full_labels, image.shape[:2])

    smooth = blur(lab, 1.0)
    gradients = np.empty((2, *lab.shape), np.float32)
    for channel, plane in enumerate(smooth):
        cv2.Sobel(plane, -1, dx=1, dy=0, dst=gradients[0, channel], ksize=1, scale=0.5)
        cv2.Sobel(plane, -1, dx=0, dy=1, dst=gradients[1, channel], ksize=1, scale=0.5)
    return Layer(image, lab, smooth, gradients, labels, full_labels, *adjacency(labels))


def resized(labels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resize a label map to (h, w)."""
    return cv2.resize(labels, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def new_numbers(labels: np.ndarray, count: int) -> np.ndarray:
    """Number the labels that occur from 0, without gaps. Returns (count,), with -1 for the rest."""
    is_present = np.bincount(labels.ravel(), minlength=count) > 0
    return np.where(is_present, np.cumsum(is_present) - 1, -1).astype(np.int32)


def _shrunk(labels: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the map at a smaller size and at its own, with the same labels in both.

    A superpixel that vanishes in the small map joins its neighbours in the large one.
    """
    small = resized(labels, size)
    numbers = new_numbers(small, int(labels.max()) + 1)
    small, large = numbers[small], numbers[labels]
    return small, np.where(large < 0, resized(small, large.shape), large)
