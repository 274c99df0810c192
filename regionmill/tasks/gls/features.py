"""Visual words at every pixel: dense SIFT and colour, and their histograms over superpixels."""

from typing import NamedTuple

import cv2
import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import histograms
from regionmill.tasks.recipe import Model

SIFT_WORDS = 500
COLOR_WORDS = 150
COLOR_LEVELS = 32  # per channel, in the table of colour words
STEP = 4  # pixels between descriptors; a descriptor is 4 x 4 bins, each of 2 x 2 steps
SIFT_LENGTH = 512  # of a descriptor, as a vector
BASIS_LENGTH = 256  # of each axis that descriptors are projected on

_CHUNK = 256  # descriptors matched at a time, so that their scores stay in the CPU's cache


class Words(NamedTuple):
    """Each pixel's word, uint16 (h, w)."""

    sift: np.ndarray
    color: np.ndarray


def visual_words(image: np.ndarray, model: Model) -> Words:
    """Quantise RGB uint8 (h, w, 3). A pixel has the SIFT word of the nearest descriptor."""
    height, width, _ = image.shape
    descriptors = dense_sift(image)
    points = project(descriptors.reshape(-1, 128), model["sift_basis"])
    grid = nearest(points, model["sift_words"]).reshape(descriptors.shape[:2])
    sift = grid.repeat(STEP, axis=1)[:, :width].repeat(STEP, axis=0)[:height]
    return Words(sift, _look_up(image, model["color_words"]))


def describe(labels: np.ndarray, words: Words) -> np.ndarray:
    """Count the words in each superpixel: (superpixels, SIFT_WORDS + COLOR_WORDS)."""
    count = int(labels.max()) + 1
    sift = histograms(labels, words.sift, count, SIFT_WORDS)
    return np.hstack([sift, histograms(labels, words.color, count, COLOR_WORDS)])


def dense_sift(image: np.ndarray) -> np.ndarray:
    """Describe each block of STEP x STEP pixels: float32 (rows, cols, 128), in whole numbers."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    dx = cv2.Sobel(gray, cv2.CV_32F, 1, 0, ksize=1)
    dy = cv2.Sobel(gray, cv2.CV_32F, 0, 1, ksize=1)
    blocks = _orientation_blocks(*cv2.cartToPolar(dx, dy))
    padded = np.pad(blocks, ((4, 4), (4, 4), (0, 0)), "symmetric")
    tent = np.array([1, 2, 1], np.float32)
    return _descriptors(cv2.sepFilter2D(padded, -1, tent, tent))


def project(descriptors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Project descriptors on their main axes (128, d), where matching costs a quarter as much."""
    points = descriptors @ basis.astype(np.float32)
    points *= 1 / BASIS_LENGTH
    return np.rint(points, out=points)


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the index, uint16, of each point's nearest centre.

    Both hold small whole numbers, as in `project`, so float32 is exact: the answer does not depend
    on the order in which BLAS adds, which changes with its number of threads.
    """
    # The nearest centre c has the largest 2 p.c - c.c, which is one product of (p, 1) and a plane.
    centres = centres.astype(np.float32)
    planes = np.vstack([2 * centres.T, -(centres**2).sum(axis=1)])
    lifted = np.ones((len(points), len(planes)), np.float32)
    lifted[:, :-1] = points
    indices = np.empty(len(points), np.uint16)
    for start in range(0, len(points), _CHUNK):
        indices[start : start + _CHUNK] = (lifted[start : start + _CHUNK] @ planes).argmax(axis=1)
    return indices


@kernel
def _look_up(image: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return each pixel's colour word. A shift by 3 takes 256 levels to `COLOR_LEVELS`."""
    words = np.empty(image.shape[:2], np.uint16)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            words[y, x] = table[image[y, x, 0] >> 3, image[y, x, 1] >> 3, image[y, x, 2] >> 3]
    return words


@kernel
def _orientation_blocks(magnitudes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Sum the gradients in each block. Each is shared by the two nearest of 8 orientations."""
    height, width = magnitudes.shape
    blocks = np.zeros((-(-height // STEP), -(-width // STEP), 8), np.float32)
    for y in range(height):
        row = blocks[y // STEP]
        for x in range(width):
            turn = angles[y, x] * np.float32(4 / np.pi)
            lower = np.int32(turn)
            upper_share = magnitudes[y, x] * (turn - np.float32(lower))
            row[np.uint64(x // STEP), lower & 7] += magnitudes[y, x] - upper_share
            row[np.uint64(x // STEP), (lower + 1) & 7] += upper_share
    return blocks


@kernel(fastmath=True)
def _descriptors(bins: np.ndarray) -> np.ndarray:
    """Gather 4 x 4 bins around each block, of which `bins` has 4 more on every side."""
    rows, cols = bins.shape[0] - 8, bins.shape[1] - 8
    descriptors = np.empty((rows, cols, 128), np.float32)
    for y in range(rows):
        for x in range(cols):
            out = descriptors[y, x]
            for cell in range(16):
                row, col = np.uint64(y + 1 + 2 * (cell >> 2)), np.uint64(x + 1 + 2 * (cell & 3))
                for k in range(8):
                    out[8 * cell + k] = bins[row, col, k]
            squares = np.float32(0)
            for k in range(128):
                squares += out[k] * out[k]
            # Lowe's limit on any one value, which keeps a single strong edge from ruling.
            limit = np.float32(0.2) * np.sqrt(squares)
            squares = np.float32(1e-6)
            for k in range(128):
                out[k] = min(out[k], limit)
                squares += out[k] * out[k]
            scale = np.float32(SIFT_LENGTH) / np.sqrt(squares)
            for k in range(128):
                out[k] = np.rint(out[k] * scale)
    return descriptors
