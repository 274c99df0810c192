"""The optimisation loop that all three networks share."""

from collections.abc import Callable

import torch
from torch import nn
from tqdm import trange


def fit(
    network: nn.Module, loss: Callable[[], torch.Tensor], steps: int, rate: float, name: str
) -> None:
    """Take `steps` steps on `loss()`, which draws its own batch.

    Matrices learn by Muon, which needs several times fewer steps here than Adam does.
    """
    matrices = [p for p in network.parameters() if p.ndim == 2 and min(p.shape) > 8]
    others = [p for p in network.parameters() if not (p.ndim == 2 and min(p.shape) > 8)]
    optimisers = [
        torch.optim.Muon(matrices, rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, rate, weight_decay=0, fused=True),
    ]
    torch.set_flush_denormal(True)  # they are many times slower, and worth nothing
    network.train()
    average = 0.0
    progress = trange(steps, desc=name, unit="step", mininterval=2)
    for step in progress:
        share = min((step + 1) / (0.02 * steps), 1, (steps - step) / (0.7 * steps))
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * share
            optimiser.step()
            optimiser.zero_grad()
        average += (value.item() - average) * max(1 / (step + 1), 0.01)
        progress.set_postfix_str(f"loss {average:.3f}", refresh=False)
    network.eval()
    torch.set_flush_denormal(False)


def mixed_precision() -> torch.autocast:
    """bfloat16 where the CPU has instructions for it; elsewhere it is far slower than float32."""
    return torch.autocast("cpu", enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16")))


def masked_mean(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)
