"""Closure (equations 3 and 4): the trained gap measure of Levinshtein et al. (2010).

Equation 4, each superpixel's gap less twice the gap that it shares inside the figure, equals the
gap on the edges that the figure cuts. So closure is one more weight on the graph's edges.
"""

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.multicue.contours import Contours
from regionmill.tasks.multicue.layer import Layer
from regionmill.tasks.multicue.network import predict
from regionmill.tasks.recipe import Model

REACH = 3  # pixels around a boundary pixel in which its shape is read and contours are sought
NOWHERE = REACH + 1.0  # the distance to a contour that is out of reach


def closure(layer: Layer, contours: Contours, model: Model) -> np.ndarray:
    """Return the gap at each crack: 0 on a contour, 1 where nothing supports a boundary."""
    return 1 - predict(model, "gap", boundary_features(layer, contours))


def boundary_features(layer: Layer, contours: Contours) -> np.ndarray:
    """Return (cracks, 6).

    The columns are the distance to the nearest contour, its strength, the root of that, its
    alignment with the boundary, alignment times strength, and the boundary's curvature.
    """
    labels = np.pad(layer.labels, REACH, "edge")
    strength = np.pad(contours.strength, REACH)
    return _describe(layer.cracks.pixels, labels, strength, contours.normals)


@kernel(fastmath=True)
def _describe(
    cracks: np.ndarray, labels: np.ndarray, strength: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    width, side = normals.shape[1], 2 * REACH + 1
    features = np.zeros((len(cracks), 6), np.float32)
    # From a crack, towards the right or downwards, to each pixel of the window around it.
    distances = np.empty((2, side, side), np.float32)
    for down in range(2):
        for row in range(side):
            for column in range(side):
                dx, dy = column - REACH - (1 - down) / 2, row - REACH - down / 2
                distances[down, row, column] = np.sqrt(dx * dx + dy * dy)
    nearness = np.maximum(np.float32(1) - distances / np.float32(NOWHERE), np.float32(0))
    for index in range(len(cracks)):
        y, x = divmod(np.uint32(cracks[index, 0]), np.uint32(width))
        down = int(cracks[index, 1] - cracks[index, 0] == width)
        one, other = labels[y + REACH, x + REACH], labels[y + REACH + down, x + REACH + 1 - down]
        nx = ny = balance = 0  # the boundary's normal, and one side's pixels less the other's
        best, found = np.float32(0), 0
        for row in range(side):
            for column in range(side):
                at = np.uint64(y + row), np.uint64(x + column)
                sign = int(labels[at] == other) - int(labels[at] == one)
                nx, ny = nx + sign * (column - REACH), ny + sign * (row - REACH)
                balance += sign
                # Strength counts too, or a faint ridge would hide the contour just behind it.
                evidence = strength[at] * nearness[down, row, column]
                found = row * side + column if evidence > best else found
                best = max(evidence, best)
        # A straight boundary halves the window; the more it bends, the less even the halves.
        features[index, 5] = abs(balance + side) / side**2
        features[index, 0] = NOWHERE
        if best > 0:
            row, column = divmod(found, side)
            value = strength[y + row, x + column]
            normal = normals[y + row - REACH, x + column - REACH]
            alignment = abs(nx * normal[0] + ny * normal[1]) / np.sqrt(nx * nx + ny * ny + 1e-9)
            features[index, 0] = distances[down, row, column]
            features[index, 1] = value
            features[index, 2] = np.sqrt(value)
            features[index, 3] = alignment
            features[index, 4] = alignment * value
    return features
