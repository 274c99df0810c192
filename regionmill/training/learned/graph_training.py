"""Joint training of the graph network and the mask network."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from regionmill.tasks.adjacency import pool
from regionmill.tasks.learned.boundaries import GraphOutputs, graph_inputs
from regionmill.tasks.learned.seeds import choose_seeds, mask_inputs
from regionmill.tasks.recipe import Model
from regionmill.training.learned.examples import GraphExample
from regionmill.training.learned.fitting import Phase, fit, mask_loss, masked_mean
from regionmill.training.learned.graph_networks import GraphNetwork, MaskNetwork
from regionmill.training.learned.labels import Kind
from regionmill.training.learned.views import Views

BATCH = 3  # the newest view, and two of the last MEMORY
MEMORY = 200
MASKS_TAUGHT = 32  # pairs of a seed and its region, in each view
KIND_WEIGHTS = np.array([0, 1, 0.45, 0.15])  # by `Kind`


def train_graph_networks(
    graph_network: GraphNetwork, mask_network: MaskNetwork, views: Views, model: Model, phase: Phase
) -> None:
    """Train both in place, on the outputs of the image network in `model`."""

    def loss(recent: Sequence[GraphExample], rng: np.random.Generator) -> Tensor:
        older = [recent[index] for index in rng.integers(len(recent), size=BATCH - 1)]
        batch = [recent[-1], *older]
        losses = [_loss(graph_network, mask_network, example, rng) for example in batch]
        return torch.stack(losses).mean()

    both = nn.ModuleList([graph_network, mask_network]).train()
    fit(both, partial(GraphExample.draw, views, model), loss, phase, MEMORY)


def _loss(
    graph_network: GraphNetwork,
    mask_network: MaskNetwork,
    example: GraphExample,
    rng: np.random.Generator,
) -> Tensor:
    scene = example.scene
    tensor = partial(torch.as_tensor, device=graph_network.figure.weight.device)
    inputs = {name: tensor(array) for name, array in graph_inputs(scene).items()}
    # Whole features drop out, since neighbours would fill in for single values.
    inputs["descriptors"] *= F.dropout(torch.ones_like(inputs["descriptors"][0]), 0.1)
    boundaries, figure, states, edge_states = graph_network.logits(**inputs)
    # A picture without edges is given one for padding, which is left out here.
    boundaries, edge_states = boundaries[: len(scene.edges)], edge_states[: len(scene.edges)]
    loss = 3 * _boundary_loss(boundaries, example)
    in_object = example.shares(Kind.OBJECT).sum(axis=1)
    loss += 0.5 * _cross_entropy(figure, in_object, np.sqrt(example.areas))

    outputs = boundaries.sigmoid(), figure.sigmoid(), states, edge_states
    predicted = GraphOutputs(*(output.detach().cpu().numpy() for output in outputs))
    seeds = choose_seeds(scene, predicted, example.budget)
    chosen, regions, weights = _choose_pairs(example, seeds.groups, rng)
    if not len(chosen):
        return loss
    inputs = {name: tensor(array) for name, array in mask_inputs(scene, predicted, seeds).items()}
    logits = mask_network.logits(**inputs | {"states": states}, chosen=tensor(chosen))

    inside = tensor(example.overlaps.T[regions])[:, :, None]  # (pairs, nodes, 1), in pixels
    areas = tensor(example.areas)
    probabilities = logits.sigmoid()
    entropy = F.softplus(logits) @ areas - (logits @ inside)[..., 0]
    shared = (probabilities @ inside)[..., 0]
    losses = mask_loss(shared, probabilities @ areas, inside.sum(dim=1), entropy)
    # The first guess learns every whole. The others learn only where they are best, so they differ.
    first = losses[:, 0] * tensor(example.kinds[regions] != Kind.PART)
    others = losses[:, 1:].min(dim=1).values + 0.02 * losses[:, 1:].mean(dim=1)
    return loss + masked_mean(first + others, tensor(weights.astype(np.float32)))


def _choose_pairs(
    example: GraphExample, groups: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose seeds and the regions that they mostly lie in. Returns both, and their weights."""
    count = int(groups.max()) + 1
    areas = pool(groups, example.areas, count)
    seeds, regions = np.nonzero(pool(groups, example.overlaps, count) > 0.4 * areas[:, None])
    # A region counts little more for holding many seeds.
    weights = KIND_WEIGHTS[example.kinds[regions]] / np.bincount(regions)[regions] ** 0.8
    odds = np.minimum(weights * MASKS_TAUGHT / (weights.sum() + 1e-9), 1)
    kept = rng.random(len(odds)) < odds
    return seeds[kept], regions[kept], weights[kept] / odds[kept]


def _boundary_loss(logits: Tensor, example: GraphExample) -> Tensor:
    graph = example.scene.graph
    first, second = graph.edges.T

    def separation(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each edge's ends differ in their regions, and if either is labelled."""
        labelled = shares.sum(axis=1)
        shares = np.column_stack([shares, 1 - labelled])
        apart = np.abs(shares.take(first, axis=0) - shares.take(second, axis=0)).sum(axis=1) / 2
        return apart, np.maximum(labelled[first], labelled[second])

    known = example.areas / graph.areas
    weights = graph.lengths**0.7 * np.minimum(known[first], known[second])
    of_objects, at_object = separation(example.shares(Kind.OBJECT))
    # Unlabelled background holds objects too, so it says little.
    loss = _cross_entropy(logits[:, 1], of_objects, weights * (0.2 + 0.8 * at_object))
    of_wholes, at_whole = separation(example.shares(Kind.OBJECT, Kind.REGION))
    of_parts, _ = separation(example.shares(Kind.PART))
    of_any = np.maximum(of_wholes, 0.5 * of_parts)
    trust = 1 if example.exhaustive else 0.3
    return loss + trust * _cross_entropy(logits[:, 0], of_any, weights * at_whole)


def _cross_entropy(logits: Tensor, targets: np.ndarray, weights: np.ndarray) -> Tensor:
    wanted = logits.new_tensor(targets).clamp(0, 1)
    losses = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return masked_mean(losses, logits.new_tensor(weights))
