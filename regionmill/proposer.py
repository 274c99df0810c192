"""From one image to its proposals: settings and weights bound to a method's recipe."""

import os
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Unpack

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.keywords import with_keywords
from regionmill.methods import DEFAULT_RESOLUTION, METHODS
from regionmill.models import load_model
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals, strictly_falling
from regionmill.settings import SettingKeywords, Settings
from regionmill.storage.images import ImageLike, Picture, load
from regionmill.tasks.blas import one_blas_thread
from regionmill.tasks.recipe import (
    Model,
    Ranked,
    Size,
    Stage,
    directly,
    working_image,
    working_size,
)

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
        """Read the method's shipped model, or the file `model`, unless it was read lately."""
        if backbone is not None and settings.method != "deep":
            raise RegionmillError(f"backbone is a setting of deep, not of {settings.method}")
        model_path = None if model is None else os.path.abspath(model)
        backbone_path = None if backbone is None else os.path.abspath(backbone)
        modified = os.stat(model).st_mtime_ns if model and os.path.exists(model) else None
        return cls(settings, _weights(settings.method, model_path, backbone_path, modified))

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What, beside the settings, must match for two runs to share a store."""
        return {"algorithm": METHODS[self.settings.method].version, "model": self.model.digest}

    def decode(self, image: ImageLike) -> Picture:
        """Read an image. A JPEG is decoded no larger than the search needs."""
        needed = partial(working_size, resolution=self.settings.resolution)
        return load(image, self.settings.orientation, needed)

    def __call__(self, pixels: Any, stage: Stage = directly, size: Any = None) -> Any:
        """Return the `Proposals` of RGB uint8 (h, w, 3) pixels.

        `size` is the image's own (H, W), if it was decoded smaller. Under a `stage` that builds a
        Dask graph, the arguments and the result are tasks.
        """
        settings = self.settings
        method = METHODS[settings.method]
        size = pixels.shape[:2] if size is None else size
        limit = None if settings.filters else settings.top_k
        if settings.resolution > DEFAULT_RESOLUTION:
            limit = stage(limit_unless_enlarged)(limit, size, settings.resolution)
        image = stage(working_image)(pixels, settings.resolution, size)
        with one_blas_thread():
            ranked = method.module.recipe(image, self.model, limit, stage, **settings.options)
        return stage(finish)(ranked, size, settings)


@with_keywords(Settings)
def propose(
    image: ImageLike,
    method: str = Settings.method,
    top_k: int | None = Settings.top_k,
    *,
    model: PathLike | None = None,
    backbone: PathLike | None = None,
    **settings: Unpack[SettingKeywords],
) -> Proposals:
    """Propose object regions for one image.

    Parameters
    ----------
    image : path, URL, bytes, open file, PIL image, array or tensor
        An array is RGB or grey: (H, W, 3), (3, H, W) or (H, W).
    method : {"fast", "deep", "gls", "multicue"}
        How to search.
    top_k : int or None
        How many proposals to keep, after the filters. None keeps all.
    model : path, optional
        A file from `regionmill train`, in place of the shipped weights.
    backbone : path, optional
        For "deep", a folder with a copy of facebook/dinov2-small, in place of a download.
    **settings
        `resolution`, `orientation` and the other keywords of `regionmill.Settings`, and filters
        such as `objects` and `min_area`, which `regionmill.Filters` describes.

    Returns
    -------
    Proposals
        Distinct regions in the image's own pixels, best first.

    Raises
    ------
    RegionmillError
        If the image or the model cannot be read, or a setting is wrong.

    Examples
    --------
    >>> proposals = regionmill.propose("cat.jpg", top_k=100)
    >>> proposals.boxes.shape
    (100, 4)
    >>> masks = regionmill.propose("cat.jpg", objects=True).masks()
    """
    proposer = Proposer.load(Settings.of(method=method, top_k=top_k, **settings), model, backbone)
    picture = proposer.decode(image)
    return proposer(picture.pixels, directly, picture.size)


def limit_unless_enlarged(limit: int | None, size: Size, resolution: int) -> int | None:
    """Return `limit`, or None for an enlarged image, some of whose regions will vanish."""
    height, width = working_size(size, resolution)
    return None if height * width > size[0] * size[1] else limit


def finish(ranked: Ranked, size: Size, settings: Settings) -> Proposals:
    """Bring a recipe's regions to the image's own size, and filter them."""
    if ranked.labels.size > size[0] * size[1]:
        ranked = ranked.shrunk(size)
    scores = 1 / np.arange(1, len(ranked.bits) + 1) if ranked.scores is None else ranked.scores
    proposals = Proposals(
        LabelMap.stretched(ranked.labels, size),
        ranked.bits,
        strictly_falling(scores),
        ranked.predicted_iou,
        ranked.objectness,
    )
    return proposals.filter(top_k=settings.top_k, **settings.filters)


@lru_cache(maxsize=4)
def _weights(method: str, path: str | None, backbone: str | None, _modified: int | None) -> Model:
    """Load a model. The file's time is an argument so that a file written anew is read anew."""
    model = load_model(method, path)
    if method == "deep":
        from regionmill.models.backbone import with_backbone

        return with_backbone(model, backbone)
    return model
