"""Labelled images at the working size, and random variations of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from tqdm import tqdm

from regionmill.storage.bsds import Segmented
from regionmill.storage.truth import Example, Labelled
from regionmill.tasks.recipe import working_image

VOID = np.iinfo(np.uint16).max
MAX_LESSONS = 5_000  # all are held in memory, at 1 MB each


@dataclass(frozen=True)
class Lesson:
    """image: RGB uint8 (h, w, 3). segments: uint16 (people, h, w).

    With `of_objects`, segments are objects on a background of 0. Without, they are a person's
    partition of the whole picture, sky and ground included.
    """

    image: np.ndarray
    segments: np.ndarray
    of_objects: bool

    @classmethod
    def from_objects(cls, example: Example) -> "Lesson":
        objects = example.objects
        segments = np.zeros(example.pixels.shape[:2], np.uint16)
        if objects.void is not None:
            segments[objects.void] = VOID
        for number, index in enumerate(np.argsort(-objects.areas, kind="stable")[: VOID - 1], 1):
            segments[objects.mask(index)] = number  # small objects lie on top
        return cls._shrunk(example.pixels, segments[None], True)

    @classmethod
    def from_regions(cls, segmented: Segmented) -> "Lesson":
        return cls._shrunk(segmented.pixels, segmented.segmentations, False)

    @classmethod
    def _shrunk(cls, pixels: np.ndarray, segments: np.ndarray, of_objects: bool) -> "Lesson":
        image = working_image(pixels)
        size = image.shape[1::-1]
        maps = [cv2.resize(one, size, interpolation=cv2.INTER_NEAREST_EXACT) for one in segments]
        return cls(image, np.stack(maps), of_objects)

    def warped(self, matrix: np.ndarray, size: tuple[int, int]) -> "Lesson":
        """Apply a 2x3 affine `matrix`, giving `size` (w, h). The outside is filled by mirroring."""

        def warp(array: np.ndarray, flags: int) -> np.ndarray:
            return cv2.warpAffine(array, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT)

        maps = [warp(one, cv2.INTER_NEAREST) for one in self.segments]
        return Lesson(warp(self.image, cv2.INTER_LINEAR), np.stack(maps), self.of_objects)

    def recoloured(self, rng: np.random.Generator) -> "Lesson":
        """Vary saturation, hue, balance, brightness and contrast."""
        grey = np.full((3, 3), 1 / 3)
        turn = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / 3**0.5
        saturation, hue = rng.uniform(0.6, 1.4) * (rng.random() > 0.05), rng.normal(0, 0.25)
        matrix = grey + saturation * (np.cos(hue) * (np.eye(3) - grey) + np.sin(hue) * turn)
        matrix *= rng.uniform(0.7, 1.25) * rng.normal(1, 0.04, (3, 1))
        image = cv2.transform(self.image, np.c_[matrix, np.full(3, rng.uniform(-15, 20))])
        return Lesson(image, self.segments, self.of_objects)


def lessons_of(sets: Sequence[Labelled], seed: int) -> list[Lesson]:
    """Read the sets' images in order, or a sample of MAX_LESSONS if there are more."""
    places = [(examples, index) for examples in sets for index in range(len(examples))]
    chosen = np.sort(np.random.default_rng(seed).permutation(len(places))[:MAX_LESSONS])
    about = f"reading {len(chosen):,} of {len(places):,}"
    return [
        Lesson.from_objects(examples[index])
        for examples, index in tqdm([places[i] for i in chosen], desc=about, unit="image")
    ]


def random_view(
    lesson: Lesson, rng: np.random.Generator, zoom: float, size: tuple[int, int], tilt: float
) -> Lesson:
    """A recoloured, perhaps flipped window of `size` (w, h), turned by about `tilt` radians."""
    angle, stretch = rng.normal(0, tilt), np.exp(rng.normal(0, 0.08))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = zoom * rotation * [stretch * rng.choice([-1, 1]), 1 / stretch]
    extent, window = np.array(lesson.image.shape[1::-1]), np.array(size)
    slack = np.abs(extent - window / zoom)
    centre = (extent - 1 + slack * rng.uniform(-1, 1, 2)) / 2
    matrix = np.c_[linear, (window - 1) / 2 - linear @ centre]
    return lesson.warped(matrix, size).recoloured(rng)
