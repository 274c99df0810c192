"""DINOv2's patch features, for `deep`."""

import cv2
import numpy as np

from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.recipe import Model

PATCH, WIDTH = 14, 384
LAYERS = (8, 12)  # the earlier one keeps more of where boundaries lie
IMAGENET_MEAN = np.array([123.7, 116.3, 103.5], np.float32)  # ImageNet's, as DINOv2 was trained
IMAGENET_DEVIATION = np.array([58.4, 57.1, 57.4], np.float32)


def patch_features(image: np.ndarray, model: Model, budget: Budget) -> list[np.ndarray]:
    """For each of LAYERS, a (rows, cols, WIDTH) grid that spans the image; none for `fast`."""
    if model.method != "deep":
        return []
    height, width = image.shape[:2]
    rows = min(max(round((budget.patches * height / width) ** 0.5), 1), budget.patches)
    cols = max(budget.patches // rows, 1)
    inputs = {
        "patches": _patches(image, rows, cols),
        "positions": _positions(model["backbone_positions"], rows, cols),
    }
    [tokens] = run_network(model, "backbone", inputs)
    grid = tokens[0, 1:].reshape(rows, cols, -1)  # the first token is the whole image's
    return np.split(grid, len(LAYERS), axis=2)


def _patches(image: np.ndarray, rows: int, cols: int) -> np.ndarray:
    """Cut an image into normalised patches, (1, rows * cols, 3 * PATCH * PATCH)."""
    interpolation = cv2.INTER_AREA if rows * PATCH < len(image) else cv2.INTER_LINEAR
    pixels = cv2.resize(image, (cols * PATCH, rows * PATCH), interpolation=interpolation)
    patches = pixels.reshape(rows, PATCH, cols, PATCH, 3).transpose(0, 2, 4, 1, 3)
    patches = patches.reshape(rows * cols, 3, PATCH * PATCH)
    patches = (patches - IMAGENET_MEAN[:, None]) / IMAGENET_DEVIATION[:, None]
    return patches.reshape(1, rows * cols, -1)


def _positions(table: np.ndarray, rows: int, cols: int) -> np.ndarray:
    """Resize the square table of position embeddings to (1, rows * cols, WIDTH)."""
    side = len(table)
    positions = _bicubic(rows, side) @ table.reshape(side, -1)
    positions = _bicubic(cols, side) @ positions.reshape(rows, side, WIDTH)
    return positions.reshape(1, -1, WIDTH)


def _bicubic(new: int, old: int) -> np.ndarray:
    """The (new, old) matrix that resizes an axis."""
    return cv2.resize(np.eye(old, dtype=np.float32), (old, new), interpolation=cv2.INTER_CUBIC)
