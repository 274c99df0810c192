"""What every method's recipe is given, and what it returns."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from regionmill.methods import DEFAULT_RESOLUTION
from regionmill.regions.bits import distinct, pack

Size = tuple[int, int]

MAX_ENLARGEMENT = 2
WORKING_PIXELS = 200_000  # at the default resolution

# A recipe runs each step as `stage(function)(*arguments)` and never looks inside a step's result,
# so one recipe can be called directly, timed, or turned into a Dask graph.
Stage = Callable[[Callable[..., Any]], Callable[..., Any]]


def directly(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


@dataclass(frozen=True, eq=False)
class Model:
    """A method's learned parameters: named arrays."""

    method: str
    arrays: Mapping[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the content."""
        digest = hashlib.sha256(self.method.encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
            digest.update(array.tobytes())
        return digest.hexdigest()

    def __dask_tokenize__(self) -> str:
        return self.digest


class Ranked(NamedTuple):
    """Distinct regions at the working size, best first."""

    labels: np.ndarray  # (h, w): the superpixels
    bits: np.ndarray  # a row for each of n regions
    scores: np.ndarray | None = None  # (n,), never rising; by default, one over the rank
    predicted_iou: np.ndarray | None = None  # (n,)
    objectness: np.ndarray | None = None  # (n,)

    def shrunk(self, size: Size) -> "Ranked":
        """Return these regions at a smaller size, less those that vanish or become copies."""
        labels = cv2.resize(self.labels, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        present = np.bincount(labels.ravel(), minlength=8 * self.bits.shape[1]) > 0
        bits = (self.bits & pack(present))[:, : labels.max() // 8 + 1]
        kept = distinct(bits)
        estimates = self.scores, self.predicted_iou, self.objectness
        return Ranked(labels, bits[kept], *(None if e is None else e[kept] for e in estimates))


def working_size(size: Size, resolution: int = DEFAULT_RESOLUTION) -> Size:
    """Return the (h, w) at which an image of `size` (H, W) is searched."""
    height, width = size
    max_pixels = WORKING_PIXELS * (resolution / DEFAULT_RESOLUTION) ** 2
    max_scale = min(max(resolution / DEFAULT_RESOLUTION, 1), MAX_ENLARGEMENT)
    scale = min(resolution / max(size), (max_pixels / (height * width)) ** 0.5, max_scale)
    return max(1, round(height * scale)), max(1, round(width * scale))


def working_image(
    pixels: np.ndarray, resolution: int = DEFAULT_RESOLUTION, size: Size | None = None
) -> np.ndarray:
    """Resize RGB uint8 pixels to the working size.

    `size` is the image's own (H, W), if it was decoded smaller.
    """
    height, width = working_size(size or (pixels.shape[0], pixels.shape[1]), resolution)
    if (height, width) == pixels.shape[:2]:
        return np.require(pixels, requirements=["C", "W"])
    if height > pixels.shape[0]:
        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC)
    # Halving has a fast path in OpenCV, which matters for camera-sized photos.
    while pixels.shape[0] >= 2 * height + 512 and pixels.shape[1] >= 2 * width + 512:
        half = pixels.shape[1] // 2, pixels.shape[0] // 2
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
