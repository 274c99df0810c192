"""Crops, resizes and flips, as windows that the pixels and the label map both go through."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from regionmill.errors import RegionmillError
from regionmill.loader.resizing import resized
from regionmill.regions.labelmap import pixel_centres
from regionmill.regions.proposals import Proposals

Size = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """The half-open `box` (x0, y0, x1, y1) of an image, resized to `size` (H, W), then flipped.

    A view is any function from an image's (H, W) to a Window.

    Parameters
    ----------
    box : (int, int, int, int)
        The part of the image, in its pixels.
    size : (int, int)
        The height and width of the result.
    flipped : bool
        Whether to mirror it from left to right.

    Examples
    --------
    >>> def top_half(size):
    ...     return Window((0, 0, size[1], size[0] // 2), (112, 224))
    """

    box: tuple[int, int, int, int]
    size: Size
    flipped: bool = False

    def __post_init__(self) -> None:
        x0, y0, x1, y1 = self.box
        if min(self.size) < 1:
            raise RegionmillError(f"a view's size must be at least 1, not {self.size}")
        if x1 <= x0 or y1 <= y0:
            raise RegionmillError(f"a view's box (x0, y0, x1, y1) is empty: {self.box}")

    @property
    def reduction(self) -> float:
        """Source pixels to an output pixel, along the side that shrinks less."""
        x0, y0, x1, y1 = self.box
        height, width = self.size
        return min((y1 - y0) / height, (x1 - x0) / width)

    def pixels(self, image: Image.Image, full: Size) -> np.ndarray:
        """The window's pixels, from an RGB image of size `full`, perhaps decoded smaller."""
        x0, y0, x1, y1 = self.box
        height, width = full
        if x0 < 0 or y0 < 0 or x1 > width or y1 > height:
            raise RegionmillError(f"{self.box} is not inside a {width}x{height} image")
        left, right = (x * image.width / width for x in (x0, x1))
        top, bottom = (y * image.height / height for y in (y0, y1))
        return resized(image, (left, top, right, bottom), self.size, self.flipped)

    def proposals(self, proposals: Proposals) -> Proposals:
        """The proposals as the window shows them. One outside it has a box of zeros."""
        x0, y0, x1, y1 = self.box
        height, width = self.size
        rows, cols = pixel_centres(y0, y1, height), pixel_centres(x0, x1, width)
        return proposals.resampled(rows, cols[::-1] if self.flipped else cols)


View = Callable[[Size], Window]


@dataclass(frozen=True)
class Resize:
    """The whole image at `size`, a side or (H, W), flipped with probability `flip`.

    Parameters
    ----------
    size : int or (int, int)
        The side, or the height and width, of the result.
    flip : float
        The probability of mirroring it from left to right.

    Examples
    --------
    >>> ProposalDataset("out.zarr", view=Resize((240, 320), flip=0.5))
    """

    size: int | Size
    flip: float = 0.0

    def __call__(self, image: Size) -> Window:
        height, width = image
        return Window((0, 0, width, height), _pair(self.size), random.random() < self.flip)


@dataclass(frozen=True)
class CenterCrop:
    """The centre of the image, as in ImageNet evaluation.

    Parameters
    ----------
    size : int or (int, int)
        The side, or the height and width, of the result.
    share : float
        The crop's sides, as a share of those of the largest central part of that shape.

    Examples
    --------
    >>> ProposalDataset("out.zarr", view=CenterCrop(224))
    """

    size: int | Size
    share: float = 0.875

    def __call__(self, image: Size) -> Window:
        full_height, full_width = image
        out_height, out_width = _pair(self.size)
        scale = self.share * min(full_height / out_height, full_width / out_width)
        height = max(1, round(out_height * scale))
        width = max(1, round(out_width * scale))
        x0, y0 = (full_width - width) // 2, (full_height - height) // 2
        return Window((x0, y0, x0 + width, y0 + height), (out_height, out_width))


@dataclass(frozen=True)
class RandomResizedCrop:
    """A random part of the image, as in ImageNet training.

    It draws from Python's `random`, which PyTorch seeds anew in each loader worker.

    Parameters
    ----------
    size : int or (int, int)
        The side, or the height and width, of the result.
    scale : (float, float)
        The least and the greatest share of the image's area.
    ratio : (float, float)
        The least and the greatest width over height.
    flip : float
        The probability of mirroring it from left to right.

    Examples
    --------
    >>> ProposalDataset("out.zarr", view=RandomResizedCrop(224, scale=(0.2, 1)))
    """

    size: int | Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: float = 0.5

    def __call__(self, image: Size) -> Window:
        full_height, full_width = image
        for _ in range(10):  # then settle for as much of the last shape as fits
            area = full_height * full_width * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(*map(math.log, self.ratio)))
            height, width = math.sqrt(area / ratio), math.sqrt(area * ratio)
            shrink = min(1, full_height / height, full_width / width)
            if shrink == 1:
                break
        height = max(1, round(height * shrink))
        width = max(1, round(width * shrink))
        x0 = random.randint(0, full_width - width)
        y0 = random.randint(0, full_height - height)
        box = x0, y0, x0 + width, y0 + height
        return Window(box, _pair(self.size), random.random() < self.flip)


def _pair(size: int | Size) -> Size:
    if isinstance(size, int | np.integer):
        return int(size), int(size)
    height, width = size
    return height, width
