"""Run the image network, and cut the image into superpixels that follow its contours."""

from dataclasses import dataclass

import cv2
import numpy as np

from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.cells import Cells
from regionmill.tasks.learned.networks import run_network
from regionmill.tasks.recipe import Model
from regionmill.tasks.superpixels import blur, felzenszwalb, to_lab

COARSEST_STRIDE = 32  # of the image network
BARRIER = 16  # the colour distance, in Lab units, that a certain contour is worth
SMALL_SIDE = 64  # in pixels: superpixels are finer where a region under this size is expected


@dataclass(frozen=True)
class ImageMaps:
    """The image network's outputs. Every grid spans the image.

    contours: (h, w, 2) probabilities of any region's outline and of an object's.
    grids: (rows, cols, d) features. The mask prototypes are the last, where there are cells.
    cells: None for a model of format 1, which predicts no regions.
    """

    contours: np.ndarray
    grids: tuple[np.ndarray, ...]
    cells: Cells | None


@dataclass(frozen=True)
class Oversegmentation:
    """labels: int32 (h, w). lab: the smoothed image in CIELAB, (3, h, w)."""

    labels: np.ndarray
    lab: np.ndarray


def image_inputs(image: np.ndarray, budget: Budget) -> dict[str, np.ndarray]:
    """Resize an RGB image to the nearest size that the image network takes."""

    def nearest(side: int) -> int:
        return COARSEST_STRIDE * max(round(side * budget.zoom / 100 / COARSEST_STRIDE), 2)

    height, width = image.shape[:2]
    resized = cv2.resize(image, (nearest(width), nearest(height)))
    return {"pixels": np.array(cv2.split(resized), np.float32)[None]}


def image_network(image: np.ndarray, model: Model, budget: Budget) -> ImageMaps:
    """Predict the contours, features and cells of an RGB uint8 (h, w, 3) image."""
    height, width = image.shape[:2]
    has_cells = "image" in model.arrays
    name = "image" if has_cells else "contours"
    outputs = run_network(model, name, image_inputs(image, budget))
    contours, *grids = (batch[0] for batch in outputs)
    cells = Cells.decode(grids.pop(), (height, width)) if has_cells else None
    return ImageMaps(cv2.resize(contours, (width, height)), tuple(grids), cells)


def superpixels(image: np.ndarray, maps: ImageMaps, budget: Budget) -> Oversegmentation:
    """Segment by Felzenszwalb and Huttenlocher's method, with the contours as barriers."""
    height, width = image.shape[:2]
    barriers = BARRIER * (maps.contours[..., 0] + maps.contours[..., 1])
    min_area = max(round(height * width / (7.5 * budget.superpixels) - 0.5), 3)
    if maps.cells is None:  # the networks of model format 1 learned on coarser superpixels
        lab = blur(to_lab(image), 0.7)
        labels = felzenszwalb(lab, 20, min_area, budget.superpixels, barriers)
    else:
        lab = blur(to_lab(image), 0.5)
        weights = cv2.resize(_detail(maps.cells), (width, height))
        labels = felzenszwalb(lab, 30, min_area, budget.superpixels, barriers, weights, flat=9)
    return Oversegmentation(labels, lab)


def _detail(cells: Cells) -> np.ndarray:
    """Return how finely to cut each cell, (rows, cols), with a mean of 1."""
    sides = np.sqrt(cells.sizes[..., 0] * cells.sizes[..., 1])
    smallness = np.minimum(SMALL_SIDE / sides, 4) ** 1.5
    as_object, as_region = cells.scores[..., 0], cells.scores[..., 1]
    likelihood = np.sqrt(as_object) + 0.4 * as_region  # the root lets faint objects count too
    wanted = smallness * likelihood
    for_wholes, for_parts = wanted[..., 0], wanted[..., 1]
    detail = 1 + 8 * for_wholes + 2 * for_parts
    return detail / detail.mean()
