"""The optimisation loop that all phases share: a stream of examples, and checkpoints."""

import io
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from regionmill.progress import track
from regionmill.storage import files

Example = TypeVar("Example")

CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Phase:
    """One network's schedule, and where it runs.

    rate: the peak learning rate.
    checkpoint: the file that holds the phase's state.
    workers: the processes that prepare examples beside the one that learns; 0 for none.
    """

    name: str
    steps: int
    rate: float
    seed: int
    checkpoint: Path
    device: torch.device
    workers: int = 0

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
    done = 0
    if phase.checkpoint.exists():
        state = torch.load(phase.checkpoint, map_location=phase.device, weights_only=True)
        network.load_state_dict(state["network"])
        optimiser.load(state["optimiser"])
        done = state["steps"]

    first = max(done - memory + 1, 0) if done < phase.steps else done
    steps = range(first, phase.steps)
    examples = track(_stream(draw, steps, phase), phase.name, len(steps), unit="steps")
    recent: deque[Example] = deque(maxlen=memory)
    saved_at = time.monotonic()
    torch.set_flush_denormal(True)  # they are many times slower, and worth nothing
    try:
        for step, example in enumerate(examples, first):
            recent.append(example)
            if step < done:
                continue
            rng = phase.rng(step, "learn")
            torch.manual_seed(int(rng.integers(2**31)))
            loss(recent, rng).backward()
            warm_up, decay = (step + 1) / (0.02 * phase.steps), (1 - step / phase.steps) / 0.7
            optimiser.step(phase.rate * min(warm_up, 1, decay))
            if step + 1 == phase.steps or time.monotonic() > saved_at + CHECKPOINT_SECONDS:
                _save(phase.checkpoint, network, optimiser, step + 1)
                saved_at = time.monotonic()
    finally:
        torch.set_flush_denormal(False)
    network.cpu().eval()


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def mask_loss(shared: Tensor, predicted: Tensor, true: Tensor, entropy: Tensor) -> Tensor:
    """One minus the soft IoU, plus a damped cross-entropy. The arguments are sums over pixels."""
    iou = shared / (predicted + true - shared + 1e-6)
    return 1 - iou + 0.5 * torch.log1p(entropy / (true + 1))


@dataclass(frozen=True)
class _Draws(Generic[Example]):
    draw: Callable[[np.random.Generator], Example]
    phase: Phase

    def __getitem__(self, step: int) -> Example:
        return self.draw(self.phase.rng(step, "draw"))


def _stream(
    draw: Callable[[np.random.Generator], Example], steps: range, phase: Phase
) -> Iterator[Example]:
    draws = _Draws(draw, phase)
    for [example] in DataLoader(draws, sampler=steps, num_workers=phase.workers, collate_fn=list):
        yield example


class _Optimiser:
    """Muon for kernels and matrices, which needs several times fewer steps; AdamW for the rest."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        parameters = list(network.parameters())
        self.kernels = [p for p in parameters if p.ndim > 1 and min(p.shape[:2]) > 8]
        others = [p for p in parameters if p.ndim == 1 or min(p.shape[:2]) <= 8]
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
    buffer = io.BytesIO()
    state = {"network": network.state_dict(), "optimiser": optimiser.state(), "steps": steps}
    torch.save(state, buffer)
    files.write(str(path), buffer.getvalue())
