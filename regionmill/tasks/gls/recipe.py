"""`gls`: superpixels, visual words, refinement, then local and global search."""

import numpy as np

from regionmill.tasks.gls.features import describe, visual_words
from regionmill.tasks.gls.global_search import global_search
from regionmill.tasks.gls.local_search import Refined, local_search, refine
from regionmill.tasks.recipe import Model, Ranked, Stage
from regionmill.tasks.superpixels import blur, felzenszwalb, slic, to_lab

VERSION = 1
DEFAULT_TRIPLETS = 12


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
    return slic(to_lab(image), size=20)


def fh_superpixels(image: np.ndarray) -> np.ndarray:
    planes = image.transpose(2, 0, 1).astype(np.float32, order="C")
    return felzenszwalb(blur(planes, sigma=0.8), k=50, min_area=70)


SEGMENTERS = {
    "both": (slic_superpixels, fh_superpixels),
    "slic": (slic_superpixels,),
    "fh": (fh_superpixels,),
}
