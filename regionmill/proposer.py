"""From one image to its proposals: settings and weights bound to a method's recipe."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Unpack

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.keywords import with_keywords
from regionmill.methods import METHODS
from regionmill.models import load_model
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals, strictly_falling
from regionmill.settings import SettingKeywords, Settings
from regionmill.storage.images import as_pixels
from regionmill.tasks.recipe import Model, Ranked, Stage, directly, working_image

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
        version = METHODS[self.settings.method].module.VERSION
        return {"algorithm": version, "model": self.model.digest}

    def __call__(self, pixels: Any, stage: Stage = directly) -> Any:
        """Proposals for RGB uint8 (H, W, 3)."""
        settings = self.settings
        recipe = METHODS[settings.method].module.recipe
        limit = None if settings.filters else settings.top_k
        image = stage(working_image)(pixels, settings.resolution)
        ranked = recipe(image, self.model, limit, stage, **settings.options)
        return stage(finish)(ranked, pixels.shape, settings)


@with_keywords(Settings)
def propose(
    image: Any,
    method: str = Settings.method,
    top_k: int | None = Settings.top_k,
    *,
    model: PathLike | None = None,
    backbone: PathLike | None = None,
    **settings: Unpack[SettingKeywords],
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
    estimates = ranked.predicted_iou, ranked.objectness
    proposals = Proposals(label_map, ranked.bits, strictly_falling(scores), *estimates)
    return proposals.filter(top_k=settings.top_k, **settings.filters)


@lru_cache(maxsize=4)
def _weights(method: str, path: str | None, backbone: str | None, _changed: int | None) -> Model:
    model = load_model(method, path)
    if method == "deep":
        from regionmill.models.backbone import with_backbone

        return with_backbone(model, backbone)
    return model
