"""Masks as pixels, sixteen for each pass over the label map."""

import numpy as np

from regionmill.jit import kernel
from regionmill.regions import memory
from regionmill.regions.labelmap import LabelMap

_WAY_OUT = (
    "Take a few at a time, as in `proposals[:10].masks()` or `proposals.mask(i)`, or use "
    "`proposals.rles()`; in a loader, set `top_k` or a `view`"
)


def masks(label_map: LabelMap, bits: np.ndarray) -> np.ndarray:
    """Return bool (n, H, W) for the n rows of `bits`. Raises if they cannot fit in memory."""
    count = len(bits)
    height, width = label_map.size
    memory.require(count * height * width, f"{count:,} masks of {width}x{height} pixels", _WAY_OUT)
    out = np.empty((count, height, width), bool)
    _paint(label_map.cells, label_map.y_edges, label_map.x_edges, bits, out)
    return out


@kernel
def _paint(
    cells: np.ndarray, y_edges: np.ndarray, x_edges: np.ndarray, bits: np.ndarray, out: np.ndarray
) -> None:
    width = out.shape[2]
    cell_of_column = np.empty(width, np.uint32)
    for column in range(cells.shape[1]):
        cell_of_column[x_edges[column] : x_edges[column + 1]] = column

    words = np.empty(8 * bits.shape[1], np.uint16)  # bit k: whether the label is in mask k
    line = np.empty(width, np.uint16)
    for first in range(0, len(bits), 16):
        group = min(16, len(bits) - first)
        words[:] = 0
        for mask in range(group):
            for byte in range(bits.shape[1]):
                members = bits[first + mask, byte]
                if members:
                    for bit in range(8):
                        words[8 * byte + bit] |= (members >> bit & 1) << mask

        for row in range(cells.shape[0]):
            labels = cells[row]
            for x in range(width):
                line[x] = words[labels[cell_of_column[x]]]
            for mask in range(group):
                flag = np.uint16(1 << mask)
                for y in range(y_edges[row], y_edges[row + 1]):
                    pixels = out[first + mask, y]
                    for x in range(width):
                        pixels[x] = np.uint16(line[x] & flag) != 0
