"""Pillow's antialiased bilinear resize, to within rounding, in a third of its time.

That step is a third of a sample's cost. Pillow works a pixel at a time. Here each pass blends whole
rows, which the CPU does many bytes at a time, and the picture is transposed between the passes.
"""

import math

import numpy as np
from PIL import Image

from regionmill.jit import kernel

_WEIGHT_BITS = 22


def resized(
    image: Image.Image, box: tuple[float, float, float, float], size: tuple[int, int], flip: bool
) -> np.ndarray:
    """Return the part `box` (x0, y0, x1, y1) of an RGB image at `size` (H, W): uint8 (H, W, 3)."""
    x0, y0, x1, y1 = box
    left, right = _reach(x0, x1, size[1], image.width)
    top, bottom = _reach(y0, y1, size[0], image.height)
    # Pillow holds four bytes a pixel, so this copy is plain, and a pixel moves as one number.
    data = image.crop((left, top, right, bottom)).tobytes("raw", "RGBX")
    pixels = np.frombuffer(data, np.uint32).reshape(bottom - top, right - left)

    columns = _blend_and_transpose(pixels, y0 - top, y1 - top, size[0])
    rows = _blend_and_transpose(columns, x0 - left, x1 - left, size[1])
    return _three_channels(rows.view(np.uint8), bool(flip))


def _reach(start: float, stop: float, count: int, length: int) -> tuple[int, int]:
    """The pixels, of `length`, that `count` blends over `start:stop` draw on."""
    radius = max((stop - start) / count, 1.0)
    return max(math.floor(start - radius), 0), min(math.ceil(stop + radius), length)


@kernel
def _blend_and_transpose(pixels: np.ndarray, start: float, stop: float, count: int) -> np.ndarray:
    """Resize the rows `start:stop` of uint32 (h, w) to `count`. Returns uint32 (w, count)."""
    height, width = pixels.shape
    channels = pixels.view(np.uint8)
    step = (stop - start) / count
    radius = max(step, 1.0)

    out = np.empty((width, count), np.uint32)
    sums = np.empty(4 * width, np.int32)
    blended = np.empty(4 * width, np.uint8)
    blended_pixels = blended.view(np.uint32)
    for row in range(count):
        centre = start + (row + 0.5) * step
        first, end = max(int(centre - radius + 0.5), 0), min(int(centre + radius + 0.5), height)
        total = 0.0
        for source in range(first, end):
            total += radius - abs(source + 0.5 - centre)

        sums[:] = 1 << (_WEIGHT_BITS - 1)  # so that the shift below rounds to the nearest
        for source in range(first, end):
            share = (radius - abs(source + 0.5 - centre)) / total
            weight, line = np.int32(share * (1 << _WEIGHT_BITS) + 0.5), channels[source]
            for x in range(len(sums)):
                sums[x] += np.int32(weight * line[x])
        for x in range(len(sums)):
            blended[x] = min(sums[x] >> _WEIGHT_BITS, 255)
        for x in range(width):
            out[x, row] = blended_pixels[x]
    return out


@kernel
def _three_channels(padded: np.ndarray, flip: bool) -> np.ndarray:
    """uint8 (H, 4 * W) to (H, W, 3), mirrored from left to right if `flip`."""
    height, width = padded.shape[0], padded.shape[1] // 4
    out = np.empty((height, width, 3), np.uint8)
    for row in range(height):
        line, target = padded[row], out[row].reshape(-1)
        for x in range(width):
            source = np.uint64(4 * (width - 1 - x if flip else x))
            for channel in range(3):
                target[3 * x + channel] = line[source + np.uint64(channel)]
    return out
