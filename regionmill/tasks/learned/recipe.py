"""The recipe of `fast` and `deep`, which differ only in their model."""

import numpy as np

from regionmill.tasks.learned.beliefs import believe
from regionmill.tasks.learned.contours import superpixels
from regionmill.tasks.learned.features import features
from regionmill.tasks.learned.patches import patch_features
from regionmill.tasks.learned.scoring import candidates, rank
from regionmill.tasks.learned.search import global_search, local_search
from regionmill.tasks.learned.seeds import choose_seeds
from regionmill.tasks.recipe import Model, Ranked, Stage

VERSION = 1


def recipe(image: np.ndarray, model: Model, limit: int | None, stage: Stage) -> Ranked:
    parts = stage(superpixels)(image, model)
    scene = stage(features)(parts, stage(patch_features)(image, model))
    beliefs = stage(believe)(scene, model)
    local = stage(local_search)(scene, beliefs)
    seeds = stage(choose_seeds)(scene, beliefs)
    cuts = stage(global_search)(scene, beliefs, seeds, model)
    return stage(rank)(scene, beliefs, stage(candidates)(local, cuts), model, limit)
