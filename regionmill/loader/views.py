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

    @property
    def reduction(self) -> float:
        """Source pixels to an output pixel, along the side that shrinks less."""
        x0, y0, x1, y1 = self.box
        return min((y1 - y0) / self.size[0], (x1 - x0) / self.size[1])

    def pixels(self, image: Image.Image, full: Size) -> np.ndarray:
        """The window's pixels, from an RGB image of size `full`, perhaps decoded smaller."""
        (x0, y0, x1, y1), (height, width) = self.box, full
        if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
            raise RegionmillError(f"{self.box} is not inside a {width}x{height} image")
        if min(self.size) < 1:
            raise RegionmillError(f"a view's size must be at least 1, not {self.size}")
        left, right = (x * image.width / width for x in (x0, x1))
        top, bottom = (y * image.height / height for y in (y0, y1))
        return resized(image, (left, top, right, bottom), self.size, self.flipped)

    def proposals(self, proposals: Proposals) -> Proposals:
        """The proposals as the window shows them. One outside it has a box of zeros."""
        x0, y0, x1, y1 = self.box
        rows, cols = pixel_centres(y0, y1, self.size[0]), pixel_centres(x0, x1, self.size[1])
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
        return Window((0, 0, image[1], image[0]), _pair(self.size), random.random() < self.flip)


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
        size = _pair(self.size)
        scale = self.share * min(image[0] / size[0], image[1] / size[1])
        height, width = (max(1, round(side * scale)) for side in size)
        x0, y0 = (image[1] - width) // 2, (image[0] - height) // 2
        return Window((x0, y0, x0 + width, y0 + height), size)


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
        for _ in range(10):  # then settle for as much of the last shape as fits
            area = image[0] * image[1] * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(*map(math.log, self.ratio)))
            height, width = math.sqrt(area / ratio), math.sqrt(area * ratio)
            shrink = min(1, image[0] / height, image[1] / width)
            if shrink == 1:
                break
        height, width = (max(1, round(side * shrink)) for side in (height, width))
        x0, y0 = random.randint(0, image[1] - width), random.randint(0, image[0] - height)
        box = x0, y0, x0 + width, y0 + height
        return Window(box, _pair(self.size), random.random() < self.flip)


def _pair(size: int | Size) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
