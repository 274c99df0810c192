"""Labelled images at the working size, as they are and from nearer and further."""

from dataclasses import dataclass

import cv2
import numpy as np
from skimage.measure import label

from regionmill.storage.truth import Example
from regionmill.tasks.adjacency import histograms
from regionmill.tasks.multicue.layer import resized
from regionmill.tasks.recipe import working_image
from regionmill.training.colours import colour_matrix

VOID = -1
WIDEST, NARROWEST = 4.0, 0.5  # a zoomed view's side, in sides of the image


@dataclass(frozen=True)
class View:
    """image: RGB uint8 (h, w, 3). segments: int32 (h, w), objects from 1, ground 0, or `VOID`."""

    image: np.ndarray
    segments: np.ndarray

    @classmethod
    def of(cls, example: Example) -> "View":
        objects = example.objects
        segments = np.zeros(example.pixels.shape[:2], np.int32)
        if objects.void is not None:
            segments[objects.void] = VOID
        for number, index in enumerate(np.argsort(-objects.areas, kind="stable"), 1):
            segments[objects.mask(index)] = number  # small objects lie on top
        image = working_image(example.pixels)
        return cls(image, resized(segments, image.shape[:2]))

    @property
    def instances(self) -> np.ndarray:
        """The segments, with void pixels as ground."""
        return np.maximum(self.segments, 0)

    def pixel_counts(self, labels: np.ndarray) -> np.ndarray:
        """Return (n, 1 + objects): each superpixel's pixels in the ground and in each object."""
        columns = int(self.instances.max()) + 2
        return histograms(labels, self.segments - VOID, int(labels.max()) + 1, columns)[:, 1:]


def object_shares(pixel_counts: np.ndarray) -> np.ndarray:
    """Return (n,): the share of each superpixel that objects cover."""
    return pixel_counts[:, 1:].sum(axis=1) / np.maximum(pixel_counts.sum(axis=1), 1)


def zoomed(view: View, rng: np.random.Generator) -> View:
    """Return a turned, recoloured window on the plane that the image tiles by mirroring.

    Each copy of an object is an object. Such views keep the scorer from learning one size or place.
    """
    size = np.array(view.image.shape[1::-1])
    span = np.exp(rng.uniform(np.log(NARROWEST), np.log(WIDEST)))
    angle = rng.choice([0, 90]) + rng.normal(0, 8)
    centre = size * rng.uniform(0, 1, 2)
    matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, 1 / span)
    matrix[:, 2] += size / 2 - centre

    def warp(array: np.ndarray, flags: int) -> np.ndarray:
        return cv2.warpAffine(array, matrix, size.tolist(), None, flags, cv2.BORDER_REFLECT)

    image = cv2.GaussianBlur(view.image, (0, 0), 0.35 * span) if span > 1 else view.image
    segments = warp(view.segments.astype(np.float32), cv2.INTER_NEAREST).astype(np.int32)
    copies = np.where(segments == VOID, VOID, label(np.maximum(segments, 0)))
    colours = colour_matrix(rng, saturation=rng.uniform(0.5, 1.4), cast=0.05)
    return View(cv2.transform(warp(image, cv2.INTER_LINEAR), colours), copies.astype(np.int32))
