"""Join the superpixels that no proposal tells apart, which makes a store smaller and quicker."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from regionmill.jit import kernel
from regionmill.regions.bits import as_words
from regionmill.regions.labelmap import LabelMap


def compacted(label_map: LabelMap, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cells and bits that give the same masks with the fewest labels."""
    labels, fewer = _join(as_words(bits), label_map.count)
    return labels.take(label_map.cells), fewer


@kernel
def _join(words: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Start with one group, and let each set split every group of which it holds only a part."""
    groups, members = np.zeros(count, np.uint16), np.empty(count, np.uint16)
    sizes, hits, heirs = np.zeros(count, np.int32), np.zeros(count, np.int32), np.empty_like(groups)
    sizes[0], found = count, 1
    for row in words:
        inside = members[: _list(row, members)]
        for member in inside:
            hits[groups[member]] += 1
        for member in inside:
            group = groups[member]
            if hits[group] == sizes[group]:
                heirs[group] = group
            elif hits[group]:
                heirs[group], sizes[found] = found, hits[group]
                sizes[group] -= hits[group]
                found += 1
            hits[group], groups[member] = 0, heirs[group]
    # Numbered in the superpixels' order, the groups keep the runs that make bits compress well.
    numbers, found = np.full(count, -1, np.int32), 0
    for node in range(count):
        if numbers[groups[node]] < 0:
            numbers[groups[node]] = found
            found += 1
        groups[node] = numbers[groups[node]]
    bits = np.zeros((len(words), (found + 7) // 8), np.uint8)
    for index in range(len(words)):
        for member in members[: _list(words[index], members)]:
            bits[index, groups[member] >> 3] |= 1 << (groups[member] & 7)
    return groups, bits


@kernel
def _list(row: np.ndarray, members: np.ndarray) -> int:
    count = 0
    for column in range(len(row)):
        word = row[column]
        while word:
            members[count] = np.uint64(column * 64) + trailing_zeros(word)
            word &= word - np.uint64(1)
            count += 1
    return count
