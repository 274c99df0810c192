"""From images and labelled images to a model of `gls`."""

from collections.abc import Iterator

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.progress import track
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.overlap import Patch, mask_ious, superpixel_sums
from regionmill.regions.proposals import Proposals
from regionmill.storage.sources import Source
from regionmill.storage.truth import Labelled, Objects
from regionmill.tasks.gls.energy import TRIPLETS, Energy
from regionmill.tasks.gls.global_search import rounds
from regionmill.tasks.gls.local_search import Refined, local_search
from regionmill.tasks.gls.prior import quadratic_terms
from regionmill.tasks.gls.recipe import refined_layers
from regionmill.tasks.recipe import Model, directly, working_image
from regionmill.training.gls.triplets import found_objects, greedy_order
from regionmill.training.gls.words import learn_vocabularies
from regionmill.training.logistic import fit_logistic

PRIOR_DECAY = 1e-5

Layers = Iterator[tuple[Refined, LabelMap, Objects]]


def train(
    examples: Labelled, vocabulary: Source, *, most_images: int = 200, seed: int = 0
) -> Model:
    """Fit a model of `gls`.

    Parameters
    ----------
    examples : Labelled
        The order of the triplets, and the prior, are learned from a sample of these.
    vocabulary : Source
        The images that the visual words are learned from. They need no labels.
    most_images : int
        The size of that sample.
    seed : int
        On one machine, the same seed gives the same model.

    Raises
    ------
    RegionmillError
        If an image cannot be read, or no cut finds any object.
    """
    rng = np.random.default_rng(seed)
    words = Model("gls", learn_vocabularies(vocabulary, rng))
    chosen = rng.choice(len(examples), min(len(examples), most_images), replace=False)

    def layers(superpixels: str, description: str) -> Layers:
        for index in track(chosen, description):
            _, pixels, objects = examples[index]
            if len(objects):
                for layer in refined_layers(working_image(pixels), words, directly, superpixels):
                    yield layer, LabelMap.stretched(layer.labels, pixels.shape[:2]), objects

    triplets = _order_triplets(layers("slic", "triplets"), rng)
    prior = _fit_prior(layers("both", "prior"), triplets, rng)
    return Model("gls", {**words.arrays, "triplets": triplets, "prior": prior})


def _order_triplets(layers: Layers, rng: np.random.Generator) -> np.ndarray:
    found = []
    for layer, label_map, objects in layers:
        areas = label_map.areas
        if objects.void is not None:
            areas = areas - superpixel_sums(label_map, Patch.of(objects.void))
        inside = np.array([superpixel_sums(label_map, patch) for patch in objects.patches or ()])
        found.append(found_objects(Energy(layer), areas, inside, rng))
    if not any(table.any() for table in found):
        raise RegionmillError("no cut finds any object of the truth; do the masks fit the images?")
    return TRIPLETS[greedy_order(np.hstack(found))]


def _fit_prior(layers: Layers, triplets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fit the prior to the squared best IoU of each region of the first round."""
    terms, targets = [], []
    for layer, label_map, objects in layers:
        members, features = next(rounds(layer, local_search(layer), triplets))
        regions = Proposals(label_map, pack(members), np.ones(len(members)))
        terms.append(quadratic_terms(features))
        ious = mask_ious(regions, objects.patches or (), objects.void)
        targets.append(ious.max(axis=0) ** 2)
    weights, _ = fit_logistic(np.vstack(terms), np.hstack(targets), rng, decay=PRIOR_DECAY)
    return weights
