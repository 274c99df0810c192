"""Drawn scenes of many small things, unlike any training photo."""

import cv2
import numpy as np
from skimage import data

SIDE = 1100
# Outlines in a boat's own frame: across, and along from the stern.
HULL = [(-0.42, 0), (0.42, 0), (0.5, 0.55), (0.3, 0.85), (0, 1), (-0.3, 0.85), (-0.5, 0.55)]
CABIN = [(-0.3, 0.2), (0.3, 0.2), (0.3, 0.55), (-0.3, 0.55)]
PIER = [(-800, -3), (800, -3), (800, 3), (-800, 3)]


def harbour(seed):
    """A view from above of moored boats, 15 to 60 pixels long, and their boxes."""
    rng = np.random.default_rng(seed)
    ripples = cv2.GaussianBlur(rng.normal(0, 25, (SIDE, SIDE)), (0, 0), 2)
    pixels, boxes = (ripples[..., None] + (40, 60, 65)).astype(np.uint8), []
    angle = rng.uniform(0, np.pi)
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    def draw(outline, size, place, colour):
        corners = np.rint((np.array(outline) * size + place) @ axes + SIDE / 2).astype(np.int32)
        cv2.fillPoly(pixels, [corners], np.broadcast_to(colour, 3).tolist(), cv2.LINE_AA)
        return [*corners.min(axis=0), *corners.max(axis=0) + 1]

    for pier in range(-700, 700, 150):
        draw(PIER, 1, (0, pier), 150)
        for side in (-1, 1):
            length, along = rng.uniform(20, 55), -800
            while along < 800:
                along += length * rng.uniform(0.4, 0.6)
                size = length * rng.uniform(0.8, 1.1) * np.array([0.33, side])
                place = along, pier + 5 * side
                if (np.abs(place @ axes) < SIDE / 2 - 70).all():
                    boxes.append(draw(HULL, size, place, rng.uniform(170, 250)))
                    draw(CABIN, size, place, rng.uniform(60, 220) * rng.uniform(0.8, 1.1, 3))
    return cv2.GaussianBlur(pixels, (0, 0), 0.7), np.array(boxes)


def letters(seed):
    """Faint letters on stained tissue, and a map of their instance ids."""
    rng = np.random.default_rng(seed)
    top, left = rng.integers(250, size=2)
    tissue = data.immunohistochemistry()[top : top + 250, left : left + 250]
    pixels = cv2.resize(tissue, (400, 400)).astype(float)
    instances = np.zeros((400, 400), np.uint8)
    for number in range(1, 16):
        letter, ink = rng.choice(list("ABCDEFGHKMNPRSTXZ")), np.zeros_like(instances)
        place = rng.integers((0, 45), (360, 395)).tolist()
        cv2.putText(ink, letter, place, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(1, 2), 255, 6)
        shape = ink > 127
        if not instances[shape].any():
            instances[shape] = number
            pixels[shape] = 0.6 * pixels[shape] + 0.4 * np.array([60, 40, 130])
    pixels += rng.normal(0, 5, pixels.shape)
    return pixels.clip(0, 255).astype(np.uint8), instances
