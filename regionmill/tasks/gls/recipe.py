"""`gls`: superpixels, visual words, refinement, then local and global search."""

import numpy as np

from regionmill.tasks.gls.features import describe, visual_words
from regionmill.tasks.gls.global_search import global_search
from regionmill.tasks.gls.local_search import Refined, local_search, refine
from regionmill.tasks.recipe import Model, Ranked, Stage
from regionmill.tasks.superpixels import blur, felzenszwalb, slic, to_lab

DEFAULT_TRIPLETS = 12
FULL_SIZE = 80_000  # pixels; an image with fewer gets finer superpixels


def recipe(
    image: np.ndarray,
    model: Model,
    limit: int | None,
    stage: Stage,
    superpixels: str = "both",
    triplets: int | None = None,
) -> Ranked:
    layers = refined_layers(image, model, stage, superpixels)
    local_regions = [stage(local_search)(layer) for layer in layers]
    triplets = DEFAULT_TRIPLETS if triplets is None else triplets
    return stage(global_search)(layers, local_regions, model, triplets, limit)


def refined_layers(
    image: np.ndarray, model: Model, stage: Stage, superpixels: str
) -> list[Refined]:
    words = stage(visual_words)(image, model)
    label_maps = [stage(segment)(image) for segment in SEGMENTERS[superpixels]]
    return [stage(refine)(labels, stage(describe)(labels, words)) for labels in label_maps]


def slic_superpixels(image: np.ndarray) -> np.ndarray:
    return slic(to_lab(image), size=max(20 * _fineness(image), 3))


def fh_superpixels(image: np.ndarray) -> np.ndarray:
    planes = image.transpose(2, 0, 1).astype(np.float32, order="C")
    fineness = _fineness(image)
    smooth = blur(planes, sigma=max(0.8 * fineness, 0.4))
    return felzenszwalb(smooth, k=50 * fineness, min_area=max(round(70 * fineness**2), 2))


def _fineness(image: np.ndarray) -> float:
    """Return the factor that shrinks superpixels, so that a small image has enough of them."""
    height, width, _ = image.shape
    return min(height * width / FULL_SIZE, 1) ** 0.5


SEGMENTERS = {
    "both": (slic_superpixels, fh_superpixels),
    "slic": (slic_superpixels,),
    "fh": (fh_superpixels,),
}
