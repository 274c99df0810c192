"""What to train, from what, and for how long."""

from dataclasses import dataclass

import torch

from regionmill.errors import RegionmillError
from regionmill.models import load_model, read_model
from regionmill.tasks.recipe import Model

MAX_EFFORT = 100
MIN_STEPS = 4  # of a phase


@dataclass(frozen=True)
class Plan:
    """The choices of one training. Raises `RegionmillError` for one that is out of range.

    start: the model to go on from, or None for scratch.
    keep: the share of `start`'s weights in the result, which limits forgetting. Above 0, `start`
        also labels what the user's masks leave out, and some everyday photos to train on too.
    contours: a model whose image network is kept as it is, or None to train one.
    image_weights: without `start`, the file that the image network starts from.
    effort: scales every phase's length. `image_steps` sets the first phase's instead.
    workers: the processes that prepare examples beside the one that learns.
    """

    method: str
    start: Model | None = None
    keep: float = 0.0
    contours: Model | None = None
    image_weights: str | None = None
    effort: float = 1.0
    image_steps: int | None = None
    seed: int = 0
    backbone: str | None = None
    device: str = "cpu"
    workers: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.effort <= MAX_EFFORT:
            raise RegionmillError(f"--effort must be above 0 and at most {MAX_EFFORT}")
        if not 0 <= self.keep < 1:
            raise RegionmillError("--keep must be at least 0 and under 1")
        if min(self.image_steps or 0, self.workers) < 0:
            raise RegionmillError("--image-steps and --workers must be at least 0")
        try:
            torch.zeros(1, device=self.device).cpu()
        except (RuntimeError, AssertionError) as error:  # the latter from a build without CUDA
            cause = str(error).partition("\n")[0]
            raise RegionmillError(f"--device {self.device} cannot be used: {cause}") from None

    def scaled(self, steps: int) -> int:
        return max(round(steps * self.effort), MIN_STEPS)

    def rate(self, from_scratch: float) -> float:
        """Lower a learning rate for a trained network, and more if it must stay near its start."""
        if self.start is None:
            return from_scratch
        return from_scratch / (5 if self.keep else 2)


def trainable_model(method: str, path: str | None) -> Model:
    """Read the model that `method` starts from: the shipped one, or that at `path`."""
    from_fast = path is not None and read_model(path).method == "fast"
    model = load_model("fast" if from_fast else method, path)
    if "image" not in model.arrays:
        raise RegionmillError(
            f"{path}: a model of format 1 still proposes, but cannot be trained further; "
            "start from the shipped model instead"
        )
    return model
