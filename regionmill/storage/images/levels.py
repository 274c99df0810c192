"""Bring samples of any type and range to 8 bits."""

import numpy as np

_NO_DATA = -9999  # marks a missing value in maps and elevation models
_HUGE = 1e30  # so does a float near its type's limit
_PIXELS_PER_OUTLIER = 5000
_FILLS = 0.75  # the share of a usual range that values must span to be scaled by it
_MIN_LEVELS = 64  # 8-bit levels that span fewer are too dim to keep as they are
_USUAL_BITS = (8, 10, 12, 14, 16, 32)
_SAMPLED = 100_000  # values that suffice to tell which levels a picture uses
_BLOCK = 1 << 20  # values converted at a time, since each takes 8 bytes meanwhile


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale (H, W, C) numbers to uint8 by the range that they use, whatever their type allows.

    Values that fill a usual range, such as 0 to 1 or 12 bits, are scaled by that range. Any others
    are stretched. Hot pixels and missing values do not count, and are clipped.

    Examples
    --------
    >>> to_eight_bits(np.array([[[0], [2048], [4095]]], np.uint16)).ravel().tolist()
    [0, 128, 255]
    """
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return values * np.uint8(255)
    black, white = _black_and_white(values)
    levels = np.empty(values.shape, np.uint8)
    rows = max(1, _BLOCK // values[0].size)
    for top in range(0, len(values), rows):
        block = values[top : top + rows].astype(np.float64).clip(black, white)
        scaled = (block - black) * (255 / (white - black))
        levels[top : top + rows] = np.rint(np.nan_to_num(scaled))
    return levels


def _black_and_white(values: np.ndarray) -> tuple[float, float]:
    """Return the values that become 0 and 255."""
    is_float = values.dtype.kind == "f"
    known = _measurements(values.flatten())
    if known.size == 0:
        return 0, 1
    _, _, channels = values.shape
    hot_pixels = 2 + known.size // channels // _PIXELS_PER_OUTLIER
    low, high = _range_without_outliers(known, hot_pixels * channels)

    usual_whites = (1, 255) if is_float else (255, 65535)
    for white in usual_whites:
        if low >= 0 and high <= white and _are_levels(values, low, high, white):
            return 0, white
    if 0 <= low <= high / 4 or low == high > 0:  # no offset to take away
        low = 0
    usual_ranges = [(0, 1), (-1, 1)] if is_float else []
    for start, stop in usual_ranges:
        if start <= low and high <= stop and high - low >= _FILLS * (stop - start):
            return start, stop
    for bits in _USUAL_BITS:
        if low >= 0 and high <= 2**bits - 1 and high - low >= _FILLS * 2**bits:
            step = 2 ** (bits - 8)
            black = (step - 1) / 2  # so that rounding keeps the top 8 bits
            return black, black + 255 * step
    if high == low:  # a flat picture
        return low, low + max(1, abs(low))
    return low, high


def _measurements(values: np.ndarray) -> np.ndarray:
    """Return the values (n,) without those that stand for a missing or a stuck pixel."""
    if values.dtype.kind == "f":
        huge = min(_HUGE, float(np.finfo(values.dtype).max))
        return values[(values > -huge) & (values < huge) & (values != _NO_DATA)]
    limits = np.iinfo(values.dtype)
    if limits.min < 0:
        values = values[values != _NO_DATA]
        is_mark = (values == limits.min) | (values == limits.max)
    else:
        is_mark = values == limits.max
    if is_mark.any():
        # True saturation has values just short of it, and a drawing has few levels.
        others = values[~is_mark]
        sample = np.unique(others[:: 1 + len(others) // _SAMPLED]).astype(float)
        if len(sample) >= _MIN_LEVELS and np.ptp(sample) < (limits.max - limits.min) / 4:
            return others
    return values


def _range_without_outliers(values: np.ndarray, count: int) -> tuple[float, float]:
    """Return the least and the greatest value, but for up to `count` at each end that lie far out.

    Reorders `values`.
    """
    if values.size > 8 * count:
        values.partition([count, values.size - 1 - count])
        lowest, highest = values[: count + 1].astype(float), values[-1 - count :].astype(float)
        low, high = lowest[-1], highest[0]
        if high > low:  # or the outliers are all that there is to see
            reach = (high - low) / 4
            return lowest[lowest >= low - reach].min(), highest[highest <= high + reach].max()
    return float(values.min()), float(values.max())


def _are_levels(values: np.ndarray, low: float, high: float, white: int) -> bool:
    """Whether the values are an 8-bit picture in a wider type, with `white` for 255."""
    if (high - low) * 255 / white < _MIN_LEVELS:
        return False
    step = 1 + max(values.shape[:2]) // 64
    sample = values[::step, ::step].astype(np.float64).clip(low, high) * (255 / white)
    return not (np.abs(sample - np.rint(sample)) > 0.1).any()
