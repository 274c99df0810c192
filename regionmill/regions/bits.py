"""Sets of superpixels as rows of a bit matrix: uint8, lowest bit first, padded with zeros."""

import numpy as np

from regionmill.jit import kernel, trailing_zeros


def pack(members: np.ndarray) -> np.ndarray:
    """Bool (n, count) to bits (n, ceil(count / 8))."""
    return np.packbits(members, axis=-1, bitorder="little")


def unpack(bits: np.ndarray, count: int) -> np.ndarray:
    """Bits to bool (n, count)."""
    return np.unpackbits(bits, axis=-1, count=count, bitorder="little").view(bool)


def as_words(bits: np.ndarray) -> np.ndarray:
    """The same rows as uint64, for kernels that take 64 superpixels at a time."""
    padded = np.zeros((len(bits), -(-bits.shape[1] // 8) * 8), np.uint8)
    padded[:, : bits.shape[1]] = bits
    return padded.view("<u8")


def distinct(bits: np.ndarray) -> np.ndarray:
    """The indices, rising, of the first copy of each set that is not empty."""
    first: dict[bytes, int] = {}
    rows = np.ascontiguousarray(bits).view(f"V{bits.shape[1]}").ravel().tolist()
    for index, row in enumerate(rows):
        first.setdefault(row, index)
    first.pop(bytes(bits.shape[1]), None)  # the empty set
    return np.fromiter(first.values(), np.intp)


def sums(bits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add up per-superpixel `values`, (count,) or (count, m), over each set, in their own type."""
    table = np.ascontiguousarray(values if values.ndim == 2 else values[:, None])
    return _sums(as_words(bits), table).reshape(len(bits), *values.shape[1:])


def bounds(bits: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The box around each set's superpixel `boxes`, int32; zeros for a set without pixels."""
    return _bounds(as_words(bits), boxes)


@kernel
def _sums(words: np.ndarray, values: np.ndarray) -> np.ndarray:
    count, width = values.shape
    # Regions hold long runs of superpixels, so each full byte is added as one ready-made row.
    table = np.zeros((count + count // 8 + 1, width), values.dtype)
    for label in range(count):
        for k in range(width):
            table[label, k] = values[label, k]
            table[count + label // 8, k] += values[label, k]
    totals = np.zeros((len(words), width), values.dtype)
    for row in range(len(words)):
        for column in range(words.shape[1]):
            word = words[row, column]
            while word:
                bit = trailing_zeros(word)
                member = np.uint64(column * 64) + bit
                its_byte = np.uint64(255) << (bit & np.uint64(56))
                is_full = word & its_byte == its_byte
                word &= ~its_byte if is_full else word - np.uint64(1)
                entry = np.uint64(count) + (member >> np.uint64(3)) if is_full else member
                for k in range(width):
                    totals[row, k] += table[entry, k]
    return totals


@kernel
def _bounds(words: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    out = np.zeros((len(words), 4), np.int32)
    for row in range(len(words)):
        x0, y0, x1, y1 = 2**31 - 1, 2**31 - 1, 0, 0
        for column in range(words.shape[1]):
            word = words[row, column]
            while word:
                member = np.uint64(column * 64) + trailing_zeros(word)
                word &= word - np.uint64(1)
                x0, y0 = min(x0, boxes[member, 0]), min(y0, boxes[member, 1])
                x1, y1 = max(x1, boxes[member, 2]), max(y1, boxes[member, 3])
        if x1:
            out[row, 0], out[row, 1], out[row, 2], out[row, 3] = x0, y0, x1, y1
    return out
