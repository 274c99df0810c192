"""Synthetic scenes with known masks: shaded, textured blobs that overlap on an uneven ground."""

import colorsys

import cv2
import numpy as np

SIZE = (300, 400)
_MIN_VISIBLE = 0.6  # of each object, once later ones lie over it


def synthetic_scene(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """RGB pixels, and a map of instance ids in which 0 is the ground."""
    rng = np.random.default_rng(seed)
    pixels = _surface(rng, rng.uniform(90, 150, 3), blotches=35)
    instances = np.zeros(SIZE, np.uint8)
    areas: list[int] = []
    for _ in range(rng.integers(4, 8)):
        shape = _blob(rng)
        visible = np.bincount(instances[~shape], minlength=len(areas) + 1)[1:]
        if (visible < _MIN_VISIBLE * np.array(areas)).any():
            continue
        colour = 255 * np.array(colorsys.hsv_to_rgb(rng.random(), *rng.uniform(0.4, 0.95, 2)))
        pixels[shape] = _surface(rng, colour, blotches=22)[shape]
        areas.append(int(shape.sum()))
        instances[shape] = len(areas)
    return cv2.GaussianBlur(pixels, (3, 3), 0.7).clip(0, 255).astype(np.uint8), instances


def _blob(rng: np.random.Generator) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    lobes = (rng.uniform(0, 0.5 / n) * np.cos(n * angles + rng.uniform(0, 7)) for n in range(2, 6))
    radii = rng.uniform(22, 65) * (1 + sum(lobes))
    centre = rng.uniform(0.15, 0.85, 2) * SIZE[::-1]
    outline = centre + np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    return cv2.fillPoly(np.zeros(SIZE, np.uint8), [outline.astype(np.int32)], 1).astype(bool)


def _surface(rng: np.random.Generator, colour: np.ndarray, blotches: float) -> np.ndarray:
    def noise(cell: int, channels: int) -> np.ndarray:
        coarse = rng.normal(size=(SIZE[0] // cell + 2, SIZE[1] // cell + 2, channels))
        return np.atleast_3d(cv2.resize(coarse, SIZE[::-1], interpolation=cv2.INTER_CUBIC))

    grain = rng.uniform(3, 12) * noise(int(rng.integers(2, 8)), 1)
    return colour + blotches * (0.7 * noise(70, 1) + 0.3 * noise(50, 3)) + grain
