"""How much work a model spends on an image."""

from typing import NamedTuple

import numpy as np

from regionmill.methods import DEFAULT_RESOLUTION
from regionmill.tasks.recipe import Model


class Budget(NamedTuple):
    """Upper limits for one window. The defaults are those of model format 1, which stores none."""

    superpixels: int = 1200
    seeds: int = 112
    detections: int = 0
    patches: int = 600  # DINOv2's tokens
    zoom: int = 100  # in percent: how much the image is enlarged for the image network
    outline_states: bool = True  # whether the score network sees the edges' states too

    @classmethod
    def of(cls, model: Model, resolution: int = DEFAULT_RESOLUTION) -> "Budget":
        """Return the model's own budget, scaled to the resolution of the window."""
        full = cls(*model["budget"].tolist()) if "budget" in model.arrays else cls()
        scale = resolution / DEFAULT_RESOLUTION
        return full._replace(
            superpixels=round(full.superpixels * scale**1.9),
            seeds=round(full.seeds * scale**1.6),
            detections=round(full.detections * scale**1.6),
            patches=round(full.patches * scale**1.5),
        )

    def as_arrays(self) -> dict[str, np.ndarray]:
        return {"budget": np.array(self, np.int64)}
