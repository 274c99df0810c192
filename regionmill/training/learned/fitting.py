"""The optimisation loop that all phases share: a stream of examples, and checkpoints."""

import io
import pickle
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from regionmill.errors import RegionmillError
from regionmill.progress import Progress, say
from regionmill.storage import files

Example = TypeVar("Example")

CHECKPOINT_SECONDS = 60
WARM_UP, DECAY = 0.02, 0.7  # the shares of a phase in which the learning rate rises, and falls


@dataclass(frozen=True)
class Phase:
    """One network's schedule, and where it runs.

    title: what progress calls it.
    rate: the peak learning rate.
    checkpoint: the file that holds the phase's state.
    workers: the processes that prepare examples beside the one that learns; 0 for none.
    """

    name: str
    title: str
    steps: int
    rate: float
    seed: int
    checkpoint: Path
    device: torch.device
    workers: int = 0

    def rate_at(self, step: int) -> float:
        rising = (step + 1) / (WARM_UP * self.steps)
        falling = (1 - step / self.steps) / DECAY
        return self.rate * min(rising, 1, falling)

    def rng(self, step: int, purpose: str) -> np.random.Generator:
        """Return a generator that depends on no earlier step, so that resuming changes nothing."""
        return np.random.default_rng([self.seed, step, *f"{self.name} {purpose}".encode()])


def fit(
    network: nn.Module,
    draw: Callable[[np.random.Generator], Example],
    loss: Callable[[Sequence[Example], np.random.Generator], Tensor],
    phase: Phase,
    memory: int = 1,
) -> None:
    """Train `network` in place, going on from the phase's checkpoint if there is one.

    Each step draws one new example. `loss` is given the last `memory` examples, the newest last,
    and may learn from the older ones again, since drawing costs as much as learning does.
    """
    network.to(phase.device)
    optimiser = _Optimiser(network)
    done = _resume(phase, network, optimiser)
    # A resumed phase draws its last examples again, without learning, to refill its memory.
    first = max(done - memory + 1, 0) if done < phase.steps else done
    steps = range(first, phase.steps)
    batches = DataLoader(
        _Draws(draw, phase), sampler=steps, num_workers=phase.workers, collate_fn=list
    )
    recent: deque[Example] = deque(maxlen=memory)
    saved_at = time.monotonic()
    torch.set_flush_denormal(True)  # they are many times slower, and worth nothing
    try:
        with Progress(phase.title, phase.steps, unit="steps", initial=done) as progress:
            for step, [example] in enumerate(batches, first):
                recent.append(example)
                if step < done:
                    continue
                rng = phase.rng(step, "learn")
                torch.manual_seed(int(rng.integers(2**31)))
                loss(recent, rng).backward()
                optimiser.step(phase.rate_at(step))
                progress.update()
                if step + 1 == phase.steps or time.monotonic() > saved_at + CHECKPOINT_SECONDS:
                    _save(phase.checkpoint, network, optimiser, step + 1)
                    saved_at = time.monotonic()
    finally:
        torch.set_flush_denormal(False)
    network.cpu().eval()


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def mask_loss(shared: Tensor, predicted: Tensor, true: Tensor, entropy: Tensor) -> Tensor:
    """Return one minus the soft IoU, plus a damped cross-entropy, from sums over the pixels."""
    iou = shared / (predicted + true - shared + 1e-6)
    return 1 - iou + 0.5 * torch.log1p(entropy / (true + 1))


@dataclass(frozen=True)
class _Draws(Generic[Example]):
    """The example of each step, as a data set for PyTorch's loader."""

    draw: Callable[[np.random.Generator], Example]
    phase: Phase

    def __getitem__(self, step: int) -> Example:
        return self.draw(self.phase.rng(step, "draw"))


class _Optimiser:
    """Muon for kernels and matrices, which needs several times fewer steps; AdamW for the rest."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.kernels: list[Tensor] = []
        others: list[Tensor] = []
        for weights in network.parameters():
            is_wide = weights.ndim > 1 and min(weights.shape[:2]) > 8
            (self.kernels if is_wide else others).append(weights)
        # Muon takes matrices only, so it is given flat views of the kernels' own memory.
        self.matrices = [kernel.detach().view(len(kernel), -1) for kernel in self.kernels]
        self.parts = [
            torch.optim.Muon(self.matrices, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, weight_decay=0, fused=True),
        ]

    def step(self, rate: float) -> None:
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0, foreach=True)
        for kernel, matrix in zip(self.kernels, self.matrices, strict=True):
            matrix.grad = None if kernel.grad is None else kernel.grad.reshape(matrix.shape)
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            part.step()
        self.network.zero_grad()

    def state(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def load(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def _save(path: Path, network: nn.Module, optimiser: _Optimiser, steps: int) -> None:
    state = {"network": network.state_dict(), "optimiser": optimiser.state(), "steps": steps}
    buffer = io.BytesIO()
    torch.save(state, buffer)
    files.write(str(path), buffer.getvalue())


def _resume(phase: Phase, network: nn.Module, optimiser: _Optimiser) -> int:
    """Load the phase's checkpoint, if there is one. Returns the number of steps that are done."""
    if not phase.checkpoint.exists():
        return 0
    try:
        state = torch.load(phase.checkpoint, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError):
        raise RegionmillError(
            f"{phase.checkpoint}: cannot read this checkpoint; delete its folder to start again"
        ) from None
    network.load_state_dict(state["network"])
    optimiser.load(state["optimiser"])
    say(f"{phase.title}: resuming after {state['steps']:,} of {phase.steps:,} steps")
    return state["steps"]
