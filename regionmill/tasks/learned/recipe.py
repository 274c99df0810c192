"""The recipe of `fast` and `deep`, which differ only in their model."""

import numpy as np

from regionmill.methods import DEFAULT_RESOLUTION
from regionmill.tasks.learned.boundaries import GraphOutputs, graph_network
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.features import Scene, features
from regionmill.tasks.learned.oversegmentation import image_network, superpixels
from regionmill.tasks.learned.patches import patch_features
from regionmill.tasks.learned.scoring import Scored, rank, score
from regionmill.tasks.learned.search import Candidates, candidates, global_search, local_search
from regionmill.tasks.learned.seeds import choose_seeds
from regionmill.tasks.learned.windows import search_windows
from regionmill.tasks.recipe import Model, Ranked, Stage, directly


def recipe(
    image: np.ndarray, model: Model, limit: int | None, stage: Stage, resolution: int
) -> Ranked:
    """Return the first `limit` regions of an RGB uint8 (h, w, 3) image at its working size."""
    if resolution > DEFAULT_RESOLUTION:
        scored = stage(search_windows)(image, model, search)
    else:
        scored = search(image, model, Budget.of(model, resolution), stage=stage)
    return stage(rank)(scored, limit)


def search(
    image: np.ndarray, model: Model, budget: Budget, coverage: float = 1, stage: Stage = directly
) -> Scored:
    """Find and score the candidate regions of an image, or of a window that shows `coverage`."""
    scene = describe(image, model, budget, stage)
    predicted, found = find_candidates(scene, model, budget, stage)
    return stage(score)(scene, predicted, found, model, budget, coverage)


def describe(image: np.ndarray, model: Model, budget: Budget, stage: Stage = directly) -> Scene:
    """Turn an RGB uint8 (h, w, 3) image into a graph of superpixels with features."""
    maps = stage(image_network)(image, model, budget)
    parts = stage(superpixels)(image, maps, budget)
    patches = stage(patch_features)(image, model, budget)
    return stage(features)(parts, maps, patches, budget)


def find_candidates(
    scene: Scene, model: Model, budget: Budget, stage: Stage = directly
) -> tuple[GraphOutputs, Candidates]:
    """Run the graph network, and both searches on its outputs."""
    predicted = stage(graph_network)(scene, model)
    local = stage(local_search)(scene, predicted, budget)
    seeds = stage(choose_seeds)(scene, predicted, budget)
    cuts = stage(global_search)(scene, predicted, seeds, model)
    return predicted, stage(candidates)(local, cuts)
