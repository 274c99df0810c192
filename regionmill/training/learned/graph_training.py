"""Joint training of the graph network and the mask network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from regionmill.tasks.adjacency import pool
from regionmill.tasks.learned.beliefs import Beliefs, graph_inputs
from regionmill.tasks.learned.seeds import choose_seeds, mask_inputs
from regionmill.training.learned.fitting import fit, masked_mean
from regionmill.training.learned.graph_nets import GraphNet, MaskNet
from regionmill.training.learned.samples import Sample

BATCH, SEEDS_TAUGHT = 3, 24


def train_graph(
    graph_net: GraphNet,
    mask_net: MaskNet,
    samples: Sequence[Sample],
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> None:
    no_partitions = all(sample.of_objects for sample in samples)

    def loss() -> Tensor:
        chosen = (samples[index] for index in rng.integers(len(samples), size=BATCH))
        losses = [_loss(graph_net, mask_net, sample, no_partitions, rng) for sample in chosen]
        return torch.stack(losses).mean()

    fit(nn.ModuleList([graph_net, mask_net]), loss, steps, rate, "graph")


def _loss(
    graph_net: GraphNet,
    mask_net: MaskNet,
    sample: Sample,
    no_partitions: bool,
    rng: np.random.Generator,
) -> Tensor:
    scene = sample.scene
    outputs = graph_net.logits(*map(torch.from_numpy, graph_inputs(scene)))
    boundaries, figure, states, _ = outputs
    overlaps = sample.overlaps[rng.integers(len(sample.overlaps))]
    loss = 3 * _boundary_loss(boundaries, sample, no_partitions)
    if sample.of_objects:
        known = overlaps.sum(axis=1)
        loss += 0.5 * _cross_entropy(figure, 1 - overlaps[:, 0] / (known + 1e-6), np.sqrt(known))

    detached = [output.detach() for output in outputs]
    beliefs = Beliefs(*(t.numpy() for t in (*map(torch.sigmoid, detached[:2]), *detached[2:])))
    seeds = choose_seeds(scene, beliefs)
    votes = pool(seeds.groups, overlaps, len(seeds.placement))
    segments = votes.argmax(axis=1)
    usable = np.flatnonzero(segments > 0)
    if not len(usable):
        return loss
    # Every segment counts alike, however many seeds it holds.
    odds = 1 / np.bincount(segments)[segments[usable]]
    chosen = rng.choice(usable, min(len(usable), SEEDS_TAUGHT), replace=False, p=odds / odds.sum())
    weights = torch.from_numpy(1 / np.bincount(segments[chosen])[segments[chosen]] ** 0.7).float()
    inputs = map(torch.from_numpy, mask_inputs(scene, beliefs, seeds)[1:])
    logits = mask_net.logits(states, *inputs, chosen=torch.from_numpy(chosen))
    losses = _mask_losses(logits, overlaps, segments[chosen])
    # The alternatives learn only where they are best, which makes them differ.
    best = losses[:, 1:].min(dim=1).values + 0.03 * losses[:, 1:].mean(dim=1)
    return loss + masked_mean(best + losses[:, 0] * sample.of_objects, weights)


def _boundary_loss(logits: Tensor, sample: Sample, no_partitions: bool) -> Tensor:
    graph = sample.packed.graph
    first, second = graph.edges.T
    shares = [o / (o.sum(axis=1, keepdims=True) + 1e-6) for o in sample.overlaps]
    apart = np.mean([np.abs(s[first] - s[second]).sum(axis=1) / 2 for s in shares], axis=0)
    known = sample.overlaps[0].sum(axis=1) / graph.areas
    weights = graph.lengths**0.7 * np.minimum(known[first], known[second])
    if not sample.of_objects:
        return _cross_entropy(logits[:, 0], apart, weights)
    # Unlabelled background holds objects too, so it says little.
    labelled = 1 - np.minimum(shares[0][first, 0], shares[0][second, 0])
    loss = _cross_entropy(logits[:, 1], apart, weights * (0.1 + 0.9 * labelled))
    return loss + no_partitions * _cross_entropy(logits[:, 0], apart, weights * labelled)


def _mask_losses(logits: Tensor, overlaps: np.ndarray, segments: np.ndarray) -> Tensor:
    """(seeds, guesses): one minus the soft IoU, plus the cross-entropy, damped."""
    inside = torch.from_numpy(overlaps.T[segments])[:, :, None]
    known = torch.from_numpy(overlaps.sum(axis=1))
    probabilities, size = logits.sigmoid(), inside.sum(dim=1)
    shared = (probabilities @ inside)[..., 0]
    union = probabilities @ known + size - shared
    entropy = F.softplus(logits) @ known - (logits @ inside)[..., 0]
    return 1 - shared / union + 0.5 * torch.log1p(entropy / size)


def _cross_entropy(logits: Tensor, targets: np.ndarray, weights: np.ndarray) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(
        logits, torch.from_numpy(targets).float(), reduction="none"
    )
    return masked_mean(losses, torch.from_numpy(weights).float())
