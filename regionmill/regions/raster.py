"""Masks as pixels, sixteen for each look at the label map."""

import numpy as np

from regionmill.jit import kernel
from regionmill.regions.labelmap import LabelMap


def masks(label_map: LabelMap, bits: np.ndarray) -> np.ndarray:
    """Bool (n, H, W), for the n rows of `bits`."""
    at_size = label_map.cells.shape == label_map.size
    labels = label_map.cells if at_size else label_map.pixels()
    out = np.empty((len(bits), *labels.shape), bool)
    _paint(labels.ravel(), bits, label_map.count, out.reshape(len(bits), labels.size))
    return out


@kernel
def _paint(labels: np.ndarray, bits: np.ndarray, count: int, out: np.ndarray) -> None:
    words = np.empty(count, np.uint16)
    painted = np.empty(len(labels), np.uint16)
    for first in range(0, len(bits), 16):
        group = min(16, len(bits) - first)
        for label in range(count):
            word = 0
            for mask in range(group):
                word |= (bits[first + mask, label >> 3] >> (label & 7) & 1) << mask
            words[label] = word
        for pixel in range(len(labels)):
            painted[pixel] = words[labels[pixel]]
        for mask in range(group):
            row, bit = out[first + mask], np.uint16(1 << mask)
            for pixel in range(len(labels)):
                row[pixel] = np.uint16(painted[pixel] & bit) != 0
