"""When to decode a JPEG at a half, a quarter or an eighth of its size, which is much faster."""

Size = tuple[int, int]  # height and width

# A reduced JPEG is at least this much larger than needed, so that shrinking it leaves it sharp.
_SHARPNESS_MARGIN = 1.5
# An eighth that is all but the size needed stays as sharp, since it is not shrunk again. That is so
# for 12-megapixel cameras: 4,032 / 8 is 504.
_NEARLY = 0.97


def divisor_for(size: Size, needed: Size) -> int:
    """Return by how much to divide a JPEG's sides, if it is then to be resized to `needed`.

    Examples
    --------
    >>> [divisor_for((side, side), (512, 512)) for side in (1500, 1536, 4032, 4608, 6144)]
    [1, 2, 8, 4, 8]
    """
    shrinkage = min(side / needed_side for side, needed_side in zip(size, needed, strict=True))
    if _NEARLY * 8 <= shrinkage <= 8:
        return 8
    for divisor in (8, 4, 2):
        if shrinkage >= _SHARPNESS_MARGIN * divisor:
            return divisor
    return 1
