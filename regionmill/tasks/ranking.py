"""An order in which every prefix is both good and varied."""

import numpy as np

from regionmill.jit import kernel, popcount
from regionmill.regions.bits import as_words

SKETCH_BITS = 2048
_BATCH = 1024


def diverse_order(
    bits: np.ndarray,
    areas: np.ndarray,
    scores: np.ndarray,
    limit: int | None = None,
    squared: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Pick regions greedily by score times one minus their greatest IoU with an earlier pick.

    With `squared`, it is the IoU's square, which makes a moderate overlap cost little.
    `areas` are the superpixels'. Returns the first `limit` picks and their discounted scores,
    which never rise; a smaller `limit` gives a prefix.
    """
    limit = len(bits) if limit is None else min(limit, len(bits))
    return _pick(sketch(bits, areas), np.maximum(scores, 0).astype(np.float32), limit, squared)


def sketch(bits: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return rows of uint64 in which an approximate intersection is a population count.

    Each superpixel is a run of bits, of at least one and longer with its area.
    """
    # The bits that are left to share out by area, once each superpixel has its first.
    spare = max(SKETCH_BITS - 1 - len(areas), min(2 * len(areas) // 3, 2 * SKETCH_BITS))
    widths = 1 + (areas * (spare / areas.sum(dtype=np.float64))).astype(np.int64)
    starts = np.concatenate([[0], np.cumsum(widths)])
    sketches = np.zeros((len(bits), (starts[-1] + 512) // 512 * 8), np.uint64)  # whole vectors
    # In batches, since `as_words` copies and a large image's bits take hundreds of megabytes.
    for first in range(0, len(bits), _BATCH):
        rows = slice(first, first + _BATCH)
        _sketch(as_words(bits[rows]), starts, sketches[rows])
    return sketches


@kernel
def shared_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersections of two sets of sketches, float32 (len(first), len(second))."""
    columns = np.ascontiguousarray(second.T)  # so that the inner loop runs over `second`
    shared = np.empty((len(first), len(second)), np.float32)
    counts = np.empty(len(second), np.int64)
    for row in range(len(first)):
        counts[:] = 0
        for column in range(len(columns)):
            word = first[row, column]
            if word:
                for other in range(len(second)):
                    counts[other] += popcount(word & columns[column, other])
        for other in range(len(second)):
            shared[row, other] = counts[other]
    return shared


@kernel
def _sketch(words: np.ndarray, starts: np.ndarray, sketches: np.ndarray) -> None:
    """Widen each set's member i to the bits from `starts[i]` up to `starts[i + 1]`."""
    one, everything = np.uint64(1), ~np.uint64(0)
    for row in range(len(words)):
        # Toggle a bit where each run of members starts or stops, then fill in by prefix XOR.
        carry = np.uint64(0)
        for column in range(words.shape[1]):
            word = words[row, column]
            changes, carry = word ^ (word << one | carry), word >> np.uint64(63)
            while changes:
                at = starts[column * 64 + popcount(~changes & (changes - one))]
                sketches[row, at >> 6] ^= one << np.uint64(at & 63)
                changes &= changes - one
        sketches[row, starts[-1] >> 6] ^= carry << np.uint64(starts[-1] & 63)
        inside = np.uint64(0)
        for column in range(sketches.shape[1]):
            word = sketches[row, column]
            for shift in (1, 2, 4, 8, 16, 32):
                word ^= word << np.uint64(shift)
            word ^= inside
            sketches[row, column], inside = word, everything * (word >> np.uint64(63))


@kernel(fastmath={"nnan", "ninf", "nsz", "reassoc"})
def _pick(
    sketches: np.ndarray, scores: np.ndarray, limit: int, squared: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel of `diverse_order`: a lazy greedy search."""
    count, width = sketches.shape
    sizes = np.zeros(count, np.int32)
    for row in range(count):
        for column in range(width):
            sizes[row] += popcount(sketches[row, column])
    # Values only fall, so a region need be compared with later picks only when it is in the lead.
    values = scores.copy()
    overlaps = np.zeros(count, np.float32)  # its greatest IoU with the picks compared so far
    compared = np.zeros(count, np.int32)  # how many picks those are
    leaders = np.empty(2 * count, np.int32)  # a tournament, whose leaf count + i is region i
    for slot in range(2 * count - 1, 0, -1):
        leaders[slot] = slot - count if slot >= count else _better(leaders, values, slot)
    picks, picked_values = np.empty(limit, np.int64), np.empty(limit, np.float32)
    picked = np.empty((width, limit), np.uint64)  # transposed, so the inner loops run over picks
    picked_sizes, shared = np.empty(limit, np.int32), np.empty(limit, np.int64)
    done = 0
    while done < limit:
        best = leaders[1]
        if compared[best] == done:
            picks[done], picked_values[done], picked_sizes[done] = best, values[best], sizes[best]
            for column in range(width):
                picked[column, done] = sketches[best, column]
            values[best] = -1
            done += 1
        else:
            first, fresh = compared[best], done - compared[best]
            for pick in range(fresh):
                shared[pick] = 0
            for column in range(width):
                word = sketches[best, column]
                if word:
                    others = picked[column, first:done]
                    for pick in range(fresh):
                        shared[pick] += popcount(word & others[pick])
            most, other_sizes = overlaps[best], picked_sizes[first:done]
            for pick in range(fresh):
                both = np.float32(shared[pick])
                iou = both / (np.float32(sizes[best] + other_sizes[pick]) - both)
                most = iou if iou > most else most
            overlaps[best], compared[best] = most, done
            discount = most * most if squared else most
            values[best] = min(values[best], scores[best] * max(0, 1 - discount))
        slot = (count + best) >> 1
        while slot:
            leaders[slot] = _better(leaders, values, slot)
            slot >>= 1
    return picks, picked_values


@kernel(inline="always")
def _better(leaders: np.ndarray, values: np.ndarray, slot: int) -> int:
    left, right = leaders[2 * slot], leaders[2 * slot + 1]
    return right if values[right] > values[left] else left
