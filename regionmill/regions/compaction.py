"""Join the superpixels that no proposal tells apart, which makes a store smaller and quicker."""

import numpy as np

from regionmill.jit import kernel
from regionmill.regions.bits import as_words
from regionmill.regions.labelmap import LabelMap


def compacted(label_map: LabelMap, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells and the bits that give the same masks with the fewest labels."""
    labels, words = _join(as_words(bits), label_map.count)
    row_bytes = int(labels.max()) // 8 + 1
    fewer = words.view(np.uint8)[:, :row_bytes]
    return labels.take(label_map.cells), np.ascontiguousarray(fewer)


@kernel
def _join(words: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each superpixel's new label, and the words without their repeated columns.

    The distinct columns keep their order, and so the runs that compress well.
    """
    columns = _transposed(words)
    slots = np.full(4 * count, -1, np.int32)  # a hash table of the columns kept so far
    labels = np.empty(count, np.uint16)
    found = 0
    for node in range(count):
        key = np.uint64(0)
        for k in range(columns.shape[1]):
            key = (key ^ key >> np.uint64(29) ^ columns[node, k]) * np.uint64(0x9E3779B97F4A7C15)
            columns[found, k] = columns[node, k]
        slot = np.int64(key >> np.uint64(32)) % len(slots)
        while slots[slot] >= 0 and not _equal(columns[slots[slot]], columns[found]):
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot] = found
            found += 1
        labels[node] = slots[slot]
    return labels, _transposed(columns[:found])[: len(words)]


@kernel
def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    differences = np.uint64(0)
    for k in range(len(first)):
        differences |= first[k] ^ second[k]
    return not differences


@kernel
def _transposed(words: np.ndarray) -> np.ndarray:
    """Transpose a bit matrix in blocks of 64 by 64, by swapping ever smaller quarters."""
    rows, width = words.shape
    out = np.zeros((64 * width, (rows + 63) // 64), np.uint64)
    block = np.empty(64, np.uint64)
    for down in range(out.shape[1]):
        for across in range(width):
            for k in range(64):
                block[k] = words[64 * down + k, across] if 64 * down + k < rows else np.uint64(0)
            lower = np.uint64(0xFFFFFFFF)
            for side in (32, 16, 8, 4, 2, 1):
                for k in range(64):
                    if not k & side:
                        swapped = (block[k] >> np.uint64(side) ^ block[k + side]) & lower
                        block[k] ^= swapped << np.uint64(side)
                        block[k + side] ^= swapped
                lower ^= lower << np.uint64(side // 2)
            for k in range(64):
                out[64 * across + k, down] = block[k]
    return out
