"""Decode a picture of masks into one number for each pixel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from regionmill.storage import files, images

TRANSPARENT = -1
_PNG_DEPTH = 24  # the byte of a PNG that gives the bits in each channel

Kind = Literal["grey", "palette", "colour", "ids"]


class Picture(NamedTuple):
    """A mask's pixels: 8-bit greys, indices in a palette, colours as 0xRRGGBB, or wider ids."""

    values: np.ndarray  # (H, W), and `TRANSPARENT` where nothing is drawn
    kind: Kind
    palette: np.ndarray | None = None  # (256, 3)

    def colours(self, values: np.ndarray) -> np.ndarray:
        """Some of its values (n,) as int (n, channels). Transparency is far from any colour."""
        if self.palette is not None:
            return self.palette[values]
        split = values[:, None] >> (16, 8, 0) & 255 if self.kind == "colour" else values[:, None]
        return np.where(values[:, None] == TRANSPARENT, -1000, split)


def read(url: str) -> Picture:
    """Decode a mask, whatever its channels."""
    data = files.read_or_refuse(url)
    with _opened(url, data) as image:
        if image.mode == "P":
            listed = (image.getpalette() or []) + [0] * 768
            palette = np.reshape(listed[:768], (256, 3))
            if _has_background_first(image, palette):
                return Picture(np.asarray(image), "palette", palette)
        if image.mode in ("1", "L"):
            return Picture(np.asarray(image.convert("L")), "grey")
        if image.mode.startswith(("I", "F")):
            ids = np.asarray(image).astype(np.int64)
            return Picture(np.maximum(ids, 0), "ids")
        if image.format == "PNG" and data[_PNG_DEPTH] == 16:
            return _from_wide_channels(data)
        return _from_rgba(np.asarray(image.convert("RGBA")))


def read_panoptic(url: str) -> np.ndarray:
    """The ids (H, W) in a PNG of COCO's panoptic set, which are R + 256 G + 65,536 B."""
    with _opened(url, files.read_or_refuse(url)) as image:
        return _packed(np.asarray(image.convert("RGB"))[:, :, ::-1], bits=8)


@contextmanager
def _opened(url: str, data: bytes) -> Iterator[Image.Image]:
    try:
        with images.opened(data) as image:
            yield image
    except images.BadImage as error:
        raise files.refusal(url, error) from None


def _has_background_first(image: Image.Image, palette: np.ndarray) -> bool:
    """Whether a palette's indices are ids. One that a compressor made has black at any index."""
    if "transparency" in image.info:
        return image.info["transparency"] == 0
    if not palette[0].any():
        return True
    used = np.flatnonzero(image.histogram()[:255])
    black, white = (np.count_nonzero((palette[used] == level).all(axis=1)) for level in (0, 255))
    return black != 1 and white != 1


def _from_rgba(pixels: np.ndarray) -> Picture:
    rgb, alpha = pixels[:, :, :3], pixels[:, :, 3]
    colours = _packed(rgb, bits=8)
    if alpha.min() < alpha.max() and colours.min() == colours.max():  # drawn in alpha alone
        return Picture(alpha.copy(), "grey")
    drawn = alpha > alpha.max() // 2
    red, green, blue = np.moveaxis(rgb, 2, 0)
    is_grey = ((red == green) & (red == blue))[drawn].all()
    values = np.where(drawn, red.astype(np.int64) if is_grey else colours, TRANSPARENT)
    return Picture(values, "grey" if is_grey else "colour")


def _from_wide_channels(data: bytes) -> Picture:
    import cv2  # Pillow would keep only the high byte of each channel

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    rgb = pixels[:, :, 2::-1]
    is_grey = (rgb == rgb[:, :, :1]).all()
    ids = rgb[:, :, 0].astype(np.int64) if is_grey else _packed(rgb, bits=16)
    if pixels.shape[2] == 4:
        ids[pixels[:, :, 3] == 0] = TRANSPARENT
    return Picture(ids, "ids")


def _packed(pixels: np.ndarray, bits: int) -> np.ndarray:
    """(H, W, 3) as one number for each pixel, with the first channel highest."""
    high, middle, low = np.moveaxis(pixels, 2, 0)
    wide = np.int32 if bits == 8 else np.int64
    return high.astype(wide) << 2 * bits | middle.astype(wide) << bits | low
