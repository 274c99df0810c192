"""Drop the stray pieces of a figure, which would stretch its box."""

import numpy as np

from regionmill.jit import kernel, trailing_zeros
from regionmill.regions.bits import as_words
from regionmill.tasks.adjacency import Adjacency

MIN_SHARE = 0.1  # of a figure's area, for a connected piece of it to stay


def without_specks(graph: Adjacency, bits: np.ndarray) -> np.ndarray:
    """Return the same rows of bits, each without its small connected pieces."""
    words = _drop_specks(as_words(bits), graph.edges, graph.areas)
    return words.view(np.uint8)[:, : bits.shape[1]]


@kernel
def _drop_specks(words: np.ndarray, edges: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Flood-fill each figure's pieces, 64 neighbours at a time, and clear the small ones in place.

    Piece p's nodes end up in `queue[piece_ends[p]:piece_ends[p + 1]]`.
    """
    one, width = np.uint64(1), words.shape[1]
    neighbours = np.zeros((len(areas), width), np.uint64)
    for first, second in edges:
        neighbours[first, second >> 6] |= one << np.uint64(second & 63)
        neighbours[second, first >> 6] |= one << np.uint64(first & 63)
    # A node's neighbours lie in few words, since superpixels are numbered along a hierarchy.
    used, used_count = np.empty((len(areas), width), np.uint16), np.zeros(len(areas), np.uint16)
    for node in range(len(areas)):
        for column in range(width):
            used[node, used_count[node]] = column
            used_count[node] += neighbours[node, column] != 0

    queue, unseen = np.empty(len(areas), np.uint64), np.empty(width, np.uint64)
    piece_ends, piece_areas = np.zeros(len(areas) + 1, np.int64), np.empty(len(areas), np.float32)
    for row in range(len(words)):
        unseen[:] = words[row]
        head = tail = pieces = 0
        for start in range(width):
            while unseen[start]:
                queue[tail] = np.uint64(64 * start) + trailing_zeros(unseen[start])
                unseen[start] &= unseen[start] - one
                tail += 1
                area = np.float32(0)
                while head < tail:
                    node = queue[head]
                    head += 1
                    area += areas[node]
                    for slot in range(used_count[node]):
                        word = np.uint64(used[node, slot])
                        reached = unseen[word] & neighbours[node, word]
                        unseen[word] ^= reached
                        while reached:
                            queue[tail] = np.uint64(64) * word + trailing_zeros(reached)
                            reached &= reached - one
                            tail += 1
                piece_areas[pieces], piece_ends[pieces + 1] = area, tail
                pieces += 1
        least = MIN_SHARE * piece_areas[:pieces].sum()
        for piece in range(pieces):
            if piece_areas[piece] < least:
                for node in queue[piece_ends[piece] : piece_ends[piece + 1]]:
                    words[row, node >> np.uint64(6)] ^= one << (node & np.uint64(63))
    return words
