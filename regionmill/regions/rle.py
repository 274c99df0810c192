"""COCO run-length encoding, straight from the label map: no mask is ever rasterised.

In column-major order, a mask can only change where the label does. One XOR of the two labels'
membership words there finds the changes of 64 masks, so the work follows the length of the output.
"""

import numpy as np

from regionmill.jit import kernel, trailing_zeros
from regionmill.regions.labelmap import LabelMap

_WORD = 64
_MAX_CHARS = 7  # of one count: five bits a character, for 32 bits and a sign
_ONE = np.uint64(1)  # unsigned indices spare Numba a check for negative ones


def encode(label_map: LabelMap, bits: np.ndarray) -> list[str]:
    """The `counts` string of each row of `bits`, byte for byte as pycocotools writes it."""
    columns = np.ascontiguousarray(label_map.cells.T)
    starts, labels = _label_runs(columns, label_map.y_edges, label_map.x_edges)
    scratch = np.empty((min(_WORD, len(bits)), len(starts)), np.uint32)
    strings: list[str] = []
    for first in range(0, len(bits), _WORD):
        text = _encode_block(bits[first : first + _WORD], starts, labels, scratch)
        strings += str(text.data, "ascii").split(" ")[:-1]
    return strings


@kernel
def _label_runs(
    columns: np.ndarray, y_edges: np.ndarray, x_edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's column-major pixel offset, with the pixel count after them, and its label."""
    starts = np.empty(x_edges[-1] * columns.shape[1] + 1, np.uint32)
    labels = np.empty(len(starts), np.uint16)
    height, count = y_edges[-1], np.uint64(0)
    for column in range(len(columns)):
        first, above = count, np.int64(-1)
        for row in range(columns.shape[1]):
            label = np.int64(columns[column, row])
            starts[count], labels[count] = x_edges[column] * height + y_edges[row], label
            count += np.uint64(label != above)
            above = label
        runs = count - first  # the cell's further columns of pixels repeat these
        for _ in range(runs * np.uint64(x_edges[column + 1] - x_edges[column] - 1)):
            starts[count], labels[count] = starts[count - runs] + height, labels[count - runs]
            count += _ONE
    starts[count] = x_edges[-1] * height
    return starts[: count + _ONE], labels[:count]


@kernel
def _encode_block(
    bits: np.ndarray, starts: np.ndarray, labels: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """The strings of up to 64 masks, each followed by a space. `ends` is scratch."""
    words = np.zeros(8 * bits.shape[1], np.uint64)  # bit k: whether the label is in mask k
    for mask in range(len(bits)):
        for byte in range(bits.shape[1]):
            for bit in range(8):
                words[8 * byte + bit] |= np.uint64(bits[mask, byte] >> bit & 1) << np.uint64(mask)

    found = np.zeros(len(bits), np.uint64)
    before, runs = np.uint64(0), len(bits)
    for run in range(len(labels)):
        changed = before ^ words[labels[run]]
        before = words[labels[run]]
        while changed:
            changing = trailing_zeros(changed)
            ends[changing, found[changing]] = starts[run]
            found[changing] += _ONE
            changed &= changed - _ONE
            runs += 1

    text = np.empty(runs * _MAX_CHARS + len(bits), np.uint8)
    at = np.uint64(0)
    for mask in range(len(bits)):
        ends[mask, found[mask]] = starts[-1]
        at = _write_counts(ends[mask, : found[mask] + _ONE], text, at)
        text[at] = ord(" ")
        at += _ONE
    return text[:at]


@kernel
def _write_counts(ends: np.ndarray, text: np.ndarray, at: np.uint64) -> np.uint64:
    """COCO's text for runs: from the fourth on, each as its difference from the last but one."""
    start = last = last_but_one = np.int64(0)
    for index in range(len(ends)):
        run = np.int64(ends[index]) - start
        value = run - last_but_one if index > 2 else run
        start, last, last_but_one = start + run, run, last
        while not -512 <= value < 512:
            text[at] = 48 + (value & 31 | 32)
            value >>= 5
            at += _ONE
        # One character or two is a coin's toss, so write both and keep what is needed.
        more = np.uint64(np.uint64(value + 16) >= np.uint64(32))
        text[at] = 48 + (value & 31) + 32 * np.int64(more)
        text[at + _ONE] = 48 + (value >> 5 & 31)
        at += _ONE + more
    return at
