"""`regionmill.graph`: a method's stages as Dask tasks, for users who build on them."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any, Unpack

import dask
from dask.delayed import Delayed

from regionmill.keywords import with_keywords
from regionmill.pipeline.run import default_orientation
from regionmill.proposer import Proposer
from regionmill.settings import SettingKeywords, Settings
from regionmill.storage import files, voc
from regionmill.storage.files import Location
from regionmill.storage.images import BadImage, Picture
from regionmill.storage.sources import Source, SourceLike, open_source
from regionmill.tasks.blas import one_blas_thread
from regionmill.tasks.recipe import Model


@with_keywords(Settings)
def graph(
    source: SourceLike,
    method: str = Settings.method,
    top_k: int | None = Settings.top_k,
    *,
    split: str | None = None,
    images: Location | None = None,
    model: Location | None = None,
    backbone: Location | None = None,
    **settings: Unpack[SettingKeywords],
) -> list[Delayed]:
    """Return a Dask task for each image's proposals, built from a task for each stage.

    Parameters
    ----------
    source, split, images
        As for `run`.
    method, top_k, model, backbone, **settings
        As for `propose`.

    Returns
    -------
    list of dask.delayed.Delayed
        In the source's order. Each computes to the `Proposals` that `run` would store, or raises
        `RegionmillError` if its file is no usable image.

    Raises
    ------
    RegionmillError
        If the source or a setting is refused.

    Examples
    --------
    >>> delayed = regionmill.graph("photos", top_k=100)
    >>> first, second = dask.compute(*delayed[:2])
    """
    source_split, _ = voc.share_split(split, source, None)
    listed = open_source(source, split=source_split, images=images)
    given = {"orientation": default_orientation(listed), **settings}
    proposer = Proposer.load(Settings.of(method=method, top_k=top_k, **given), model, backbone)
    # One node holds the weights, so a worker is sent them once and not with each task.
    weights = dask.delayed(proposer.model, name=f"model-{proposer.model.digest}", traverse=False)

    def stage(function: Callable[..., Any]) -> Callable[..., Any]:
        def task(*args: Any, **options: Any) -> Any:
            shared = (weights if isinstance(arg, Model) else arg for arg in args)
            key = f"{function.__name__}-{uuid.uuid4()}"
            return dask.delayed(_on_one_thread)(function, *shared, **options, dask_key_name=key)

        return task

    def proposals_of(position: int) -> Delayed:
        image = dask.delayed(listed[position : position + 1], traverse=False)
        picture = dask.delayed(read_picture)(image, weights, proposer.settings)
        return proposer(picture.pixels, stage, picture.size)

    return [proposals_of(position) for position in range(len(listed))]


def _on_one_thread(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call a stage as `propose` does, so that its matrix products round in the same way."""
    with one_blas_thread():
        return function(*args, **options)


def read_picture(image: Source, model: Model, settings: Settings) -> Picture:
    """Decode a source of one image, as `propose` would."""
    try:
        return Proposer(settings, model).decode(image.read(0))
    except (BadImage, OSError) as error:
        raise files.refusal(image.origin.url(image.keys[0]), files.describe(error)) from None
