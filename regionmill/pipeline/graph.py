"""`regionmill.graph`: a method's stages as Dask tasks, for users who build on them."""

from __future__ import annotations

from typing import Any

import dask
import numpy as np

from regionmill.errors import RegionmillError
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.images import BadImage, decode
from regionmill.storage.sources import Source, open_source
from regionmill.tasks.recipe import Model


def graph(
    source: Location,
    method: str = Settings.method,
    top_k: int | None = Settings.top_k,
    *,
    split: str | None = None,
    images: Location | None = None,
    model: Location | None = None,
    backbone: Location | None = None,
    **settings: Any,
) -> list[Any]:
    """A `dask.delayed` Proposals for each image of a source, with a task for each stage.

    The arguments and the results are those of `run`, which fuses the same stages.
    """
    listed = open_source(source, split=split, images=images)
    settings.setdefault("orientation", default_orientation(listed))
    proposer = Proposer.load(Settings.of(method=method, top_k=top_k, **settings), model, backbone)
    # One node holds the weights, so a worker is sent them once and not with each task.
    weights = dask.delayed(proposer.model, name=f"model-{proposer.model.digest}", traverse=False)

    def stage(function: Any) -> Any:
        def task(*args: Any, **options: Any) -> Any:
            shared = (weights if isinstance(arg, Model) else arg for arg in args)
            return dask.delayed(function)(*shared, **options)

        return task

    def one(position: int) -> Any:
        image = dask.delayed(listed[position : position + 1], traverse=False)
        return proposer(stage(read_pixels)(image, proposer.settings.orientation), stage)

    return [one(position) for position in range(len(listed))]


def default_orientation(source: Source, has_truth: bool = False) -> str:
    """Annotations refer to the stored pixels; people see the upright ones."""
    return "stored" if has_truth or source.origin.annotated else "upright"


def read_pixels(image: Source, orientation: str) -> np.ndarray:
    """The pixels of a source of one image."""
    try:
        return decode(image.read(0), orientation).pixels
    except (BadImage, OSError) as error:
        url = image.origin.url(image.keys[0])
        raise RegionmillError(f"{files.redact(url)}: {files.describe(error)}") from None
