"""Sums over the edges of regions: those on the outline, and those inside."""

import numpy as np

from regionmill.jit import kernel, trailing_zeros
from regionmill.regions.bits import as_words, sums
from regionmill.tasks.adjacency import Adjacency, pool


def outline_sums(graph: Adjacency, bits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add up per-edge `values`, (e,) or (e, m), over the edges that leave each region."""
    return sums(_outlines(as_words(bits), graph.edges, len(graph)).view(np.uint8), values)


def inner_sums(
    graph: Adjacency, bits: np.ndarray, values: np.ndarray, on_outline: np.ndarray
) -> np.ndarray:
    """Add up per-edge `values`, none negative, over the edges with both ends in each region.

    `on_outline` is `outline_sums` of the same values. The result is float32, of its shape.
    """
    first, second = graph.edges.T
    around = pool(first, values, len(graph)) + pool(second, values, len(graph))
    # Summed over a region's nodes, an inner edge counts twice and one on the outline once.
    return np.maximum(sums(bits, around) - on_outline, 0, dtype=np.float32) / 2


@kernel
def _outlines(words: np.ndarray, edges: np.ndarray, count: int) -> np.ndarray:
    """Return the edges that leave each region, as a bit set in uint64 words.

    An inner edge touches two of a region's nodes, so the outline is the XOR of the nodes' edges.
    `before[i]` is that XOR over all nodes under i, so a run of nodes costs two look-ups.
    """
    one = np.uint64(1)
    width = (len(edges) + 511) // 512 * 8  # in words, a whole number of vector registers
    before = np.zeros((count + 1, width), np.uint64)
    for edge in range(len(edges)):
        for end in range(2):
            before[edges[edge, end] + 1, edge >> 6] ^= one << np.uint64(edge & 63)
    for node in range(count):
        for k in range(width):
            before[node + 1, k] ^= before[node, k]
    outlines = np.zeros((len(words), width), np.uint64)
    for row in range(len(words)):
        carry = np.uint64(0)  # a run that reaches the last node needs no end: its prefix is empty
        for column in range(words.shape[1]):
            word = words[row, column]
            changes = word ^ (word << one | carry)  # where runs of nodes start and end
            carry = word >> np.uint64(63)
            while changes:
                toggle = np.uint64(column * 64) + trailing_zeros(changes)
                changes &= changes - one
                for k in range(width):
                    outlines[row, k] ^= before[toggle, k]
    return outlines
