"""The registry of methods: all that the rest of the package knows about each one."""

from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Literal

MethodName = Literal["fast", "deep", "gls", "multicue"]

DEFAULT_RESOLUTION = 512
MIN_RESOLUTION = 64


@dataclass(frozen=True)
class Method:
    """What a method is made of, and what it can do.

    Attributes
    ----------
    package : str
        Its folder under `tasks` and under `training`. Its `train` command is the module
        `cli.train_<package>`.
    version : int
        Raise it whenever the method's results change, so that no store mixes two algorithms.
    max_shard_size : int
        The images in about a minute's work at the default resolution.
    max_resolution : int
        The highest `resolution` that it searches at.
    options : tuple of str
        The fields of `Settings` that its recipe takes. All but `resolution` are its own.
    predicts_iou : bool
        Whether it predicts each proposal's IoU, which picking whole objects also needs.
    """

    package: str
    version: int
    max_shard_size: int
    max_resolution: int
    options: tuple[str, ...] = ()
    predicts_iou: bool = True

    @property
    def module(self) -> ModuleType:
        """The module that holds the method's `recipe`, imported on first use."""
        return import_module(f"regionmill.tasks.{self.package}.recipe")

    def shard_size_at(self, resolution: int) -> int:
        """Return the images in about a minute's work. Time grows with the pixels searched."""
        cost = max(resolution / DEFAULT_RESOLUTION, 1) ** 2
        return max(int(self.max_shard_size / cost), 1)


_LEARNED = Method(
    "learned", version=2, max_shard_size=256, max_resolution=3072, options=("resolution",)
)
METHODS = {
    "fast": _LEARNED,
    "deep": replace(_LEARNED, max_shard_size=192),
    "gls": Method(
        "gls",
        version=2,
        max_shard_size=256,
        max_resolution=1024,
        options=("superpixels", "triplets"),
        predicts_iou=False,
    ),
    "multicue": Method(
        "multicue", version=2, max_shard_size=144, max_resolution=1024, options=("color_seeds",)
    ),
}
