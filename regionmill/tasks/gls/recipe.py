"""`gls`: superpixels, visual words, refinement, then local and global search."""

import numpy as np

from regionmill.regions.bits import distinct, pack, unpack
from regionmill.tasks.gls.energy import Energy
from regionmill.tasks.gls.features import describe, visual_words
from regionmill.tasks.gls.local_search import Refined, local_search, refine
from regionmill.tasks.recipe import Model, Ranked, Stage
from regionmill.tasks.superpixels import blur, felzenszwalb, intersect, slic, to_lab

VERSION = 1
TRIPLETS = 30


def recipe(
    image: np.ndarray,
    model: Model,
    limit: int | None,
    stage: Stage,
    superpixels: str = "both",
    triplets: int | None = None,
) -> Ranked:
    words = stage(visual_words)(image, model)
    layers, regions = [], []
    for segment in SEGMENTERS[superpixels]:
        labels = stage(segment)(image)
        layers.append(stage(refine)(labels, stage(describe)(labels, words)))
        regions.append(stage(local_search)(layers[-1]))
    return stage(global_search)(layers, regions, model, triplets, limit)


def slic_superpixels(image: np.ndarray) -> np.ndarray:
    return slic(to_lab(image), size=20)


def fh_superpixels(image: np.ndarray) -> np.ndarray:
    return felzenszwalb(blur(image.transpose(2, 0, 1).astype(np.float32, "C"), 0.8), 50, 150)


SEGMENTERS = {
    "both": (slic_superpixels, fh_superpixels),
    "slic": (slic_superpixels,),
    "fh": (fh_superpixels,),
}


def global_search(
    layers: list[Refined],
    regions: list[np.ndarray],
    model: Model,
    triplets: int | None,
    limit: int | None,
) -> Ranked:
    labels, *owners = intersect(layers[0].labels, layers[-1].labels)
    found = [
        pack(unpack(bits[::-1], len(layer.graph))[:, owner])
        for layer, bits, owner in zip(layers, regions, owners, strict=False)
    ]
    energies = [Energy(layer) for layer in layers]
    for triplet in model["triplets"][: TRIPLETS if triplets is None else triplets]:
        if limit and len(distinct(np.vstack(found))) >= limit:
            break
        for energy, owner in zip(energies, owners, strict=False):
            rows, seeds = energy.seeds(triplet[None]).nonzero()
            figures = energy.figures(triplet[None][rows], seeds)
            found.append(pack(figures[:, owner]))
    bits = np.vstack(found)
    return Ranked(labels, bits[distinct(bits)][:limit])
