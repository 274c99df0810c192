"""Decode a picture of masks into one number for each pixel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from regionmill.storage import files, images
from regionmill.storage.images import deep_colour
from regionmill.storage.mask_pictures import soft_edges

TRANSPARENT = -1
VIRIDIS_ZERO = 0x440154  # what Matplotlib paints the least value with
WHITE = 0xFFFFFF
_SEVERAL_PICTURES = "holds several pictures; a mask is one, with an id or colour for each object"

Kind = Literal["grey", "palette", "colour", "ids"]


class Picture(NamedTuple):
    """A mask's pixels: 8-bit greys, indices in a palette, colours as 0xRRGGBB, or wider ids."""

    values: np.ndarray  # (H, W), and `TRANSPARENT` where nothing is drawn
    kind: Kind
    palette: np.ndarray | None = None  # (256, 3)

    @property
    def white(self) -> int | None:
        return {"grey": 255, "colour": WHITE, "ids": 2**16 - 1}.get(self.kind)

    def border(self) -> np.ndarray:
        """Return the values along its four sides."""
        values = self.values
        return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])

    def colours(self, values: np.ndarray) -> np.ndarray:
        """Split values (n,) into int (n, channels). Transparency is far from any colour."""
        if self.palette is not None:
            return self.palette[values]
        channels = values[:, None]
        if self.kind == "colour":
            channels = (channels >> (16, 8, 0)) & 255
        return np.where(values[:, None] == TRANSPARENT, -1000, channels)


def read(url: str) -> Picture:
    """Decode a mask, whatever its format and its channels."""
    data = files.read_or_refuse(url)
    with _naming_file(url):
        try:
            with images.opened(data) as image:
                if getattr(image, "n_frames", 1) > 1:
                    raise files.refusal(url, _SEVERAL_PICTURES)
                if not deep_colour.loses_bits(image, data):
                    return _from_pil(image)
        except images.BadImage:
            if not deep_colour.is_tiff(data):  # Pillow opens none of 64 bits
                raise
        if deep_colour.is_tiff(data):
            return _from_wide_samples(deep_colour.read_tiff(data)[0])
        return _from_wide_samples(deep_colour.read_with_opencv(data))


def read_panoptic(url: str) -> np.ndarray:
    """Return the ids (H, W) in a PNG of COCO's panoptic set, which are R + 256 G + 65,536 B."""
    with _naming_file(url), images.opened(files.read_or_refuse(url)) as image:
        return _packed(np.asarray(image.convert("RGB"))[:, :, ::-1], bits=8)


@contextmanager
def _naming_file(url: str) -> Iterator[None]:
    try:
        yield
    except images.BadImage as error:
        raise files.refusal(url, error) from None


def _from_pil(image: Image.Image) -> Picture:
    if image.mode == "P":
        listed = (image.getpalette() or []) + [0] * 768
        palette = np.reshape(listed[:768], (256, 3))
        if _has_background_first(image, palette):
            return Picture(np.asarray(image), "palette", palette)
    if image.mode in ("1", "L"):
        return Picture(np.asarray(image.convert("L")), "grey")
    if image.mode.startswith(("I", "F")):
        return _from_wide_samples(np.asarray(image))
    return _from_rgba(np.asarray(image.convert("RGBA")))


def _has_background_first(image: Image.Image, palette: np.ndarray) -> bool:
    """Return whether a palette's indices are ids. A compressor numbers colours in any order."""
    if "transparency" in image.info:
        return image.info["transparency"] == 0
    used = np.flatnonzero(image.histogram()[:255])
    if 0 in used and not palette[0].any():
        return True
    colours = _packed(palette[None, used], bits=8)
    return all(np.count_nonzero(colours == usual) != 1 for usual in (0, WHITE, VIRIDIS_ZERO))


def _from_rgba(pixels: np.ndarray) -> Picture:
    """Read uint8 (H, W, 4). Equal channels are greys, as in a mask that was saved as RGB."""
    colours = (pixels.view(">u4")[:, :, 0] >> 8).view(np.int32)
    alpha = pixels[:, :, 3].copy()
    if alpha.min() < alpha.max() and colours.min() == colours.max():  # drawn in alpha alone
        return Picture(alpha, "grey")
    transparent = alpha <= _least_opacity(alpha) // 2
    red, green, blue = np.moveaxis(pixels[:, :, :3], 2, 0)
    is_grey = (transparent | ((red == green) & (red == blue))).all()
    values = red.astype(np.int16) if is_grey else colours
    values[transparent] = TRANSPARENT
    return Picture(values, "grey" if is_grey else "colour")


def _least_opacity(alpha: np.ndarray) -> int:
    """Return the alpha of the faintest area that is drawn, from which a soft edge fades."""
    if alpha.min() == alpha.max():
        return int(alpha.max())
    solid = np.flatnonzero(soft_edges.Areas.of(alpha, 256).flat_shares >= soft_edges.SOLID)
    return int(solid[solid > 0].min(initial=alpha.max()))


def _from_wide_samples(samples: np.ndarray) -> Picture:
    """Read numbers of more than 8 bits: (H, W), or (H, W, C) with grey or RGB and perhaps alpha."""
    samples = np.nan_to_num(np.atleast_3d(samples), posinf=0).clip(0)
    if samples.shape[2] in (2, 4):
        channels, alpha = samples[:, :, :-1], samples[:, :, -1:]
        samples = channels * (alpha > 0)
    if (samples == samples[:, :, :1]).all():
        samples = samples[:, :, :1]
    if samples.dtype.kind == "f" and (samples % 1).any():
        if samples.max() > 1:
            raise images.BadImage("not a mask of instances: it holds fractions, and some above 1")
        levels = Image.fromarray(np.rint(samples * 255).astype(np.uint8).squeeze())
        return _from_pil(levels)
    if samples.shape[2] == 1:
        return Picture(samples[:, :, 0].astype(np.int64), "ids")
    return Picture(_packed(samples.astype(np.int64), bits=16), "ids")


def _packed(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Pack (H, W, 3) into one number for each pixel, with the first channel highest."""
    high, middle, low = np.moveaxis(pixels, 2, 0)
    wide = np.int32 if bits == 8 else np.int64
    return high.astype(wide) << 2 * bits | middle.astype(wide) << bits | low
