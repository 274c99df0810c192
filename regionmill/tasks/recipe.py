"""What every method's recipe is given, and what it returns."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from regionmill.methods import DEFAULT_RESOLUTION

WORKING_SIDE = DEFAULT_RESOLUTION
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
    """Distinct regions at the working size, best first.

    labels: (h, w), numbered from 0 without gaps. bits: a row per region. scores: never rising;
    without them, the rank gives the score.
    """

    labels: np.ndarray
    bits: np.ndarray
    scores: np.ndarray | None = None
    predicted_iou: np.ndarray | None = None
    objectness: np.ndarray | None = None


def working_image(pixels: np.ndarray, resolution: int = DEFAULT_RESOLUTION) -> np.ndarray:
    """Shrink RGB uint8 (H, W, 3) to the bounded size at which every search runs."""
    height, width = pixels.shape[:2]
    max_pixels = WORKING_PIXELS * (resolution / DEFAULT_RESOLUTION) ** 2
    scale = min(resolution / max(height, width), (max_pixels / (height * width)) ** 0.5)
    if scale >= 1:
        return np.require(pixels, requirements=["C", "W"])
    size = max(1, round(width * scale)), max(1, round(height * scale))
    # Halving has a fast path in OpenCV, which matters for camera-sized photos.
    while pixels.shape[0] >= 2 * size[1] + 512 and pixels.shape[1] >= 2 * size[0] + 512:
        half = pixels.shape[1] // 2, pixels.shape[0] // 2
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
