"""Contour evidence: ridges of the colour gradient, each scored by a trained network."""

from typing import NamedTuple

import cv2
import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.multicue.layer import Layer
from regionmill.tasks.multicue.network import predict
from regionmill.tasks.recipe import Model

MIN_SLOPE = 0.5  # CIELAB units a pixel
WINDOWS = (3, 7, 15)  # sides, at half size, of the squares that are compared across a ridge

# The columns of a ridge pixel's features. The first three are pairs.
SLOPE, STEP = 0, 2  # across the ridge: of lightness, and then of hue
AGREEMENT = 4  # of the gradient further along the ridge: near, and then far
CLUTTER = 6  # the slopes along the ridge
SIDES, PER_WINDOW = 7, 5  # how its two sides differ, in each of `WINDOWS`
FEATURES = SIDES + PER_WINDOW * len(WINDOWS)


class Contours(NamedTuple):
    """strength: (h, w), from 0 to 1, and 0 off the ridges. normals: (h, w, 2) unit x and y."""

    strength: np.ndarray
    normals: np.ndarray


def contours(layer: Layer, model: Model) -> Contours:
    places, normals, features = ridges(layer)
    strength = np.zeros(layer.labels.shape, np.float32)
    strength.ravel()[places] = predict(model, "contour", features)
    return Contours(strength, normals)


def ridges(layer: Layer) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ridge pixels' flat indices, a map of their normals, and their features."""
    steps = 64  # Canny takes whole numbers
    dx, dy = (cv2.merge(list((axis * steps).astype(np.int16))) for axis in layer.gradients)
    least = MIN_SLOPE * steps
    places = np.flatnonzero(cv2.Canny(dx, dy, least, least, L2gradient=True).view(bool))
    halved = _halved(layer.smooth, layer.gradients)
    means = np.stack([cv2.blur(halved, (side, side)) for side in WINDOWS])
    normals, features = _describe(places, layer.smooth, layer.gradients, means)
    return places, normals, features


@kernel(fastmath=True)
def _halved(smooth: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return (h/2, w/2, 8): L, a and b, then the slopes of L in four directions, and of hue."""
    _, height, width = smooth.shape
    out = np.empty(((height + 1) // 2, (width + 1) // 2, 8), np.float32)
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            y, x, cell = 2 * row, 2 * column, out[row, column]
            dx, dy = gradients[0, 0, y, x], gradients[1, 0, y, x]
            cell[0], cell[1], cell[2] = smooth[0, y, x], smooth[1, y, x], smooth[2, y, x]
            cell[3], cell[4], cell[5], cell[6] = dx, dy, dx + dy, dx - dy
            cell[7] = abs(gradients[0, 1, y, x]) + abs(gradients[1, 1, y, x])
            cell[7] += abs(gradients[0, 2, y, x]) + abs(gradients[1, 2, y, x])
            for channel in range(3, 8):
                cell[channel] = np.sqrt(abs(cell[channel]))
    return out


@kernel(inline="always")
def _clamped(position: float, length: int) -> np.uint32:
    return np.uint32(min(max(int(position + 0.5), 0), length - 1))


@kernel(fastmath=True)
def _describe(
    places: np.ndarray, smooth: np.ndarray, gradients: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    _, height, width = smooth.shape
    normals = np.zeros((height, width, 2), np.float32)
    features = np.zeros((len(places), FEATURES), np.float32)
    for index in range(len(places)):
        y, x = divmod(np.uint32(places[index]), np.uint32(width))
        # The normal is the structure tensor's main axis.
        xx = xy = yy = np.float32(0)
        for channel in range(3):
            dx, dy = gradients[0, channel, y, x], gradients[1, channel, y, x]
            xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
        spread = np.sqrt((xx - yy) ** 2 + 4 * xy * xy)
        nx, ny = (xx - yy + spread, 2 * xy) if xx >= yy else (2 * xy, yy - xx + spread)
        scale = 1 / np.sqrt(nx * nx + ny * ny + 1e-12)
        nx, ny = nx * scale, ny * scale
        normals[y, x, 0], normals[y, x, 1] = nx, ny

        # Slopes here and further along the ridge, and the step across it: a thin line has none.
        ya, xa = _clamped(y + 3 * ny, height), _clamped(x + 3 * nx, width)
        yb, xb = _clamped(y - 3 * ny, height), _clamped(x - 3 * nx, width)
        for channel in range(3):
            slope = gradients[0, channel, y, x] * nx + gradients[1, channel, y, x] * ny
            features[index, SLOPE + min(channel, 1)] += abs(slope)
            step = smooth[channel, ya, xa] - smooth[channel, yb, xb]
            features[index, STEP + min(channel, 1)] += abs(step)
        for along in (-7, -3, 3, 7):
            ya, xa = _clamped(y + along * nx, height), _clamped(x - along * ny, width)
            agreement = across = 0.0
            for channel in range(3):
                dx, dy = gradients[0, channel, ya, xa], gradients[1, channel, ya, xa]
                agreement += dx * gradients[0, channel, y, x] + dy * gradients[1, channel, y, x]
                across += abs(dx * ny - dy * nx)
            is_far = abs(along) > 3
            features[index, AGREEMENT + is_far] += max(agreement, 0) / np.sqrt(xx + yy + 1e-12)
            features[index, CLUTTER] += across

        # Differences in colour and texture between the two sides, and how busy each side is.
        rows, columns = means.shape[1], means.shape[2]
        for window in range(len(WINDOWS)):
            reach, first = WINDOWS[window] / 2 + 1, SIDES + PER_WINDOW * window
            ya, xa = _clamped(y / 2 + reach * ny, rows), _clamped(x / 2 + reach * nx, columns)
            yb, xb = _clamped(y / 2 - reach * ny, rows), _clamped(x / 2 - reach * nx, columns)
            one, other = means[window, ya, xa], means[window, yb, xb]
            texture = busy_one = busy_other = np.float32(0)
            for channel in range(3, 8):
                texture += abs(one[channel] - other[channel])
                busy_one, busy_other = busy_one + one[channel], busy_other + other[channel]
            features[index, first] = abs(one[0] - other[0])
            features[index, first + 1] = abs(one[1] - other[1]) + abs(one[2] - other[2])
            features[index, first + 2] = texture
            features[index, first + 3] = min(busy_one, busy_other)
            features[index, first + 4] = max(busy_one, busy_other)
    return normals, np.sqrt(features)
