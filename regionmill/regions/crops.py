"""Cut regions out of their image."""

import os
import warnings

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from regionmill.errors import RegionmillError
from regionmill.regions import memory
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.raster import masks

Picture = ArrayLike | Image.Image | os.PathLike[str]


def pixels_of(image: Picture, size: tuple[int, int], upright: bool) -> np.ndarray:
    """Return an image as an array (H, W, ...). Raises unless (H, W) is `size`."""
    if isinstance(image, str | os.PathLike):
        try:
            with (
                warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
                Image.open(image) as opened,
            ):
                return pixels_of(opened, size, upright)
        except OSError as error:
            raise RegionmillError(f"{os.fspath(image)}: {error.strerror or error}") from None
    if isinstance(image, Image.Image):
        picture = ImageOps.exif_transpose(image) if upright else image
        is_deep = picture.mode.startswith(("I", "F"))  # RGB would clip its values at 255
        image = picture if is_deep else picture.convert("RGB")

    pixels = np.asarray(image)
    if pixels.shape[:2] != size and pixels.shape[1:] == size:
        pixels = np.moveaxis(pixels, 0, -1)  # channels first
    if pixels.shape[:2] != size:
        raise RegionmillError(
            f"the proposals are of an image with (H, W) = {size}, but this one has the shape "
            f"{pixels.shape}: give the same image, in the same orientation"
        )
    return pixels


def require_memory(pixels: np.ndarray, boxes: np.ndarray) -> None:
    """Raise unless a copy of the pixels in each of `boxes` (n, 4) fits in memory."""
    sides = boxes[:, 2:] - boxes[:, :2]
    area = int(sides.prod(axis=1, dtype=np.int64).sum())
    height, width = pixels.shape[:2]
    memory.require(
        area * pixels.nbytes // (height * width),
        f"{len(boxes):,} crops of a {width}x{height} image",
        "Take a few at a time, as in `proposals[:10].crops(image)`, or write them to files with "
        "`regionmill export --format crops`",
    )


def mask_in_box(label_map: LabelMap, bits: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The mask of one row of bits, cut to its box: bool (y1 - y0, x1 - x0)."""
    return masks(label_map.within(box), bits[None])[0]


def crop(pixels: np.ndarray, box: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """A copy of the pixels in `box`, with zeros outside `mask`, which has the box's size."""
    x0, y0, x1, y1 = box
    part = pixels[y0:y1, x0:x1].copy()
    if mask is not None:
        part[~mask] = 0
    return part
