"""From one image to its proposals: settings and weights bound to a method's recipe."""

import os
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.models import load_model
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.settings import Settings
from regionmill.storage.images import as_pixels
from regionmill.tasks.recipe import Model, Ranked, Stage, directly, working_image

# Each module has `recipe(image, model, limit, stage, **options)` and a `VERSION`, which rises
# whenever its results change, so that no store mixes two algorithms.
RECIPES = {
    "fast": "regionmill.tasks.learned.recipe",
    "deep": "regionmill.tasks.learned.recipe",
    "gls": "regionmill.tasks.gls.recipe",
    "multicue": "regionmill.tasks.multicue.recipe",
}

# glibc hands freed memory back to the system until it has seen one large block freed. Left so, it
# would have every image's temporary arrays faulted in afresh, which costs `fast` a sixth more time.
np.empty(30 << 20, np.uint8)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Proposer:
    """Holds the weights themselves, so a worker that is sent one needs no files and no network."""

    settings: Settings
    model: Model

    @classmethod
    def load(
        cls, settings: Settings, model: PathLike | None = None, backbone: PathLike | None = None
    ) -> "Proposer":
        if backbone is not None and settings.method != "deep":
            raise RegionmillError(f"backbone is a setting of deep, not of {settings.method}")
        changed = os.stat(model).st_mtime_ns if model and os.path.exists(model) else None
        paths = (None if path is None else os.path.abspath(path) for path in (model, backbone))
        return cls(settings, _weights(settings.method, *paths, changed))

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What, beside the settings, must match for two runs to share a store."""
        version = import_module(RECIPES[self.settings.method]).VERSION
        return {"algorithm": version, "model": self.model.digest}

    def __call__(self, pixels: Any, stage: Stage = directly) -> Any:
        """Proposals for RGB uint8 (H, W, 3)."""
        settings = self.settings
        recipe = import_module(RECIPES[settings.method]).recipe
        limit = None if settings.filters else settings.top_k
        image = stage(working_image)(pixels)
        ranked = recipe(image, self.model, limit, stage, **settings.options)
        return stage(finish)(ranked, pixels.shape, settings)


def propose(
    image: Any,
    method: str = Settings.method,
    top_k: int | None = Settings.top_k,
    *,
    model: PathLike | None = None,
    backbone: PathLike | None = None,
    **settings: Any,
) -> Proposals:
    """Propose object regions for a path, a PIL image or an RGB array.

    method: "fast", "deep", "gls" or "multicue".
    top_k: how many to keep, after the filters; None keeps all.
    model: a file from `regionmill train`, in place of the shipped weights.
    backbone: for "deep", a folder with a copy of facebook/dinov2-small, in place of a download.
    settings: orientation, filters such as `min_area` or `box_nms`, and the method's own; see
        `regionmill.settings.Settings`.
    """
    checked = Settings.of(method=method, top_k=top_k, **settings)
    return Proposer.load(checked, model, backbone)(as_pixels(image, checked.orientation))


def finish(ranked: Ranked, shape: tuple[int, ...], settings: Settings) -> Proposals:
    """Bring a recipe's regions to the image's own size, and filter them."""
    scores = 1 / np.arange(1, len(ranked.bits) + 1) if ranked.scores is None else ranked.scores
    label_map = LabelMap.stretched(ranked.labels, (shape[0], shape[1]))
    proposals = Proposals(label_map, ranked.bits, _strictly_falling(scores), ranked.predicted_iou)
    return proposals.filter(top_k=settings.top_k, **settings.filters)


def _strictly_falling(scores: np.ndarray) -> np.ndarray:
    """Break ties by the least float32 steps, which for positive floats are steps of their bits."""
    steps = np.maximum(scores, 1e-9).astype(np.float32).view(np.int32)
    rank = np.arange(len(steps), dtype=np.int32)
    return (np.minimum.accumulate(steps + rank) - rank).view(np.float32)


@lru_cache(maxsize=4)
def _weights(method: str, path: str | None, backbone: str | None, _changed: int | None) -> Model:
    model = load_model(method, path)
    if method == "deep":
        from regionmill.models.backbone import with_backbone

        return with_backbone(model, backbone)
    return model
