"""COCO run-length encoding, straight from the label map: no mask is ever rasterised.

Down a column, a mask can only change where the label does. One XOR of the two labels' membership
words at such a place finds the changes of 64 masks, so the work follows the length of the output.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from regionmill.jit import kernel
from regionmill.regions.labelmap import LabelMap

_WORD = 64
_MAX_CHARS = 7  # of one count: five bits a character, for 32 bits and a sign


def encode(label_map: LabelMap, bits: np.ndarray) -> list[str]:
    """The `counts` string of each row of `bits`, byte for byte as pycocotools writes it."""
    y_edges, x_edges = label_map.y_edges, label_map.x_edges
    steps = _column_steps(np.ascontiguousarray(label_map.cells.T), label_map.count)
    changes = np.empty((_WORD, len(steps)), np.int32)
    strings: list[str] = []
    for start in range(0, len(bits), _WORD):
        block = np.array(bits[start : start + _WORD], order="C")
        text = _encode_block(block, label_map.count, steps, y_edges, x_edges, changes)
        strings += str(text.data, "ascii").split()
    return strings


@kernel
def _column_steps(columns: np.ndarray, outside: int) -> np.ndarray:
    """Rows of (column, row, label below) wherever the label changes, in column-major order.

    Every column ends with a step into the label `outside`, which no mask holds.
    """
    width, height = columns.shape
    steps = np.empty((width * (height + 1), 3), np.int32)
    count = 0
    for x in range(width):
        above = outside
        for y in range(height + 1):
            label = np.int64(columns[x, y]) if y < height else outside
            if label != above:
                steps[count, 0], steps[count, 1], steps[count, 2] = x, y, label
                count += 1
                above = label
    return steps[:count]


@kernel
def _encode_block(
    bits: np.ndarray,
    labels: int,
    steps: np.ndarray,
    y_edges: np.ndarray,
    x_edges: np.ndarray,
    changes: np.ndarray,
) -> np.ndarray:
    """The strings of up to 64 masks, each ended by a space. `changes` is scratch."""
    words = np.zeros(labels + 1, np.uint64)
    for mask in range(len(bits)):
        for label in range(labels):
            member = np.uint64(bits[mask, label >> 3] >> (label & 7) & 1)
            words[label] |= member << np.uint64(mask)

    found = np.zeros(len(bits), np.int64)
    runs = len(bits)
    above = np.uint64(0)
    for step in range(len(steps)):
        below = words[steps[step, 2]]
        changed, above = above ^ below, below
        width = x_edges[steps[step, 0] + 1] - x_edges[steps[step, 0]]
        while changed:
            mask = np.int64(trailing_zeros(changed))
            changes[mask, found[mask]] = step
            found[mask] += 1
            runs += width
            changed &= changed - np.uint64(1)

    text = np.empty(runs * _MAX_CHARS + len(bits), np.uint8)
    ends = np.empty(runs, np.int64)
    at = 0
    for mask in range(len(bits)):
        count = _run_ends(changes[mask, : found[mask]], steps, y_edges, x_edges, ends)
        at = _write_counts(ends[:count], text, at)
        text[at] = 32
        at += 1
    return text[:at]


@kernel
def _run_ends(
    changes: np.ndarray,
    steps: np.ndarray,
    y_edges: np.ndarray,
    x_edges: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Fill `ends` with the column-major pixel offset at which each run ends; return how many."""
    height = y_edges[-1]
    count = first = 0
    while first < len(changes):
        column = steps[changes[first], 0]
        last = first + 1
        while last < len(changes) and steps[changes[last], 0] == column:
            last += 1
        for x in range(x_edges[column], x_edges[column + 1]):
            for change in range(first, last):
                offset = x * height + y_edges[steps[changes[change], 1]]
                if count and ends[count - 1] == offset:
                    count -= 1  # the run goes on, from the foot of one column to the next one's top
                else:
                    ends[count] = offset
                    count += 1
        first = last
    if count == 0 or ends[count - 1] != height * x_edges[-1]:
        ends[count] = height * x_edges[-1]
        count += 1
    return count


@kernel
def _write_counts(ends: np.ndarray, text: np.ndarray, at: int) -> int:
    """COCO's text for runs: from the fourth on, each as its difference from the last but one."""
    start = last = last_but_one = 0
    for index in range(len(ends)):
        run = ends[index] - start
        value = run - last_but_one if index > 2 else run
        start, last, last_but_one = ends[index], run, last
        while not -16 <= value < 16:
            text[at] = 48 + (value & 31 | 32)
            value >>= 5
            at += 1
        text[at] = 48 + (value & 31)
        at += 1
    return at
