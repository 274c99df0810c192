"""The networks that see superpixels: one for beliefs, one for each seed's masks, one for scores."""

import torch
from torch import Tensor, nn

from regionmill.tasks.learned.features import CONTEXT_LEVELS

WIDTH, EDGE_WIDTH, PAIR_WIDTH, EMBEDDING = 64, 24, 24, 18
GUESSES = 4  # masks for each seed: the first is the likeliest object, the rest are alternatives


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def averaging(groups: Tensor, count: int, shares: Tensor) -> Tensor:
    """The (count, n) matrix that averages nodes over each group."""
    weights = torch.where(groups == torch.arange(count)[:, None], shares, 0.0)
    return weights / (weights.sum(dim=1, keepdim=True) + 1e-9)


def rows(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, in the form with the fastest gradient and the plainest ONNX."""
    return table.index_select(0, indices.flatten()).view(*indices.shape, table.shape[1])


class Round(nn.Module):
    """Edges hear from their ends; nodes hear from either side of a boundary, and from a region."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.ends = nn.Linear(WIDTH, EDGE_WIDTH)
        self.edge = mlp(3 * EDGE_WIDTH, EDGE_WIDTH, EDGE_WIDTH)
        self.gate = nn.Linear(EDGE_WIDTH, 1)
        self.region = nn.Linear(WIDTH, WIDTH)
        self.node = nn.Linear(3 * WIDTH, WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(
        self,
        nodes: Tensor,
        edges: Tensor,
        links: tuple[Tensor, ...],
        groups: Tensor,
        average: Tensor,
    ) -> tuple[Tensor, Tensor]:
        first, second, neighbours, via, contact = links
        normal = self.norm(nodes)
        ends = self.ends(normal)
        a, b = rows(ends, first), rows(ends, second)
        edges = edges + self.edge(torch.cat([edges, a + b, (a - b).abs()], dim=1))
        near = rows(self.gate(edges).sigmoid(), via)[..., 0] * contact
        weights = torch.stack(
            [near / (near.sum(dim=1, keepdim=True) + 0.05), contact - near], dim=1
        )
        heard = (weights @ rows(normal, neighbours)).flatten(1)
        hidden = self.node(torch.cat([normal, heard], dim=1))
        hidden = hidden + rows(self.region(average @ normal), groups)
        return nodes + self.out(hidden.relu()), edges


class GraphNet(nn.Module):
    """Takes `graph_inputs`, and returns `Beliefs`."""

    LEVELS = (0, 1, 2, 1, 0)  # which of the CONTEXT_LEVELS each round pools over

    def __init__(self, node_features: int, look_features: int, edge_features: int) -> None:
        super().__init__()
        self.nodes = mlp(node_features, WIDTH, WIDTH)
        self.looks = nn.Linear(look_features, WIDTH)
        self.edges = mlp(edge_features, EDGE_WIDTH, EDGE_WIDTH)
        self.rounds = nn.ModuleList(Round() for _ in self.LEVELS)
        self.norm = nn.LayerNorm(WIDTH)
        self.boundaries = mlp(EDGE_WIDTH, EDGE_WIDTH, 2)
        self.figure = nn.Linear(WIDTH, 1)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        boundaries, figure, states, edges = self.logits(*inputs)
        return boundaries.sigmoid(), figure.sigmoid(), states, edges

    def logits(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        nodes, looks, edges, ends, neighbours, via, contact, groups, shares = inputs
        if self.training:  # whole features drop out, as neighbours would fill in for single ones
            looks = looks * nn.functional.dropout(torch.ones(looks.shape[1]), 0.2)
        nodes, edges = self.nodes(nodes) + self.looks(looks) * 2, self.edges(edges)
        links = ends[:, 0], ends[:, 1], neighbours, via, contact
        averages = [averaging(groups[i], count, shares) for i, count in enumerate(CONTEXT_LEVELS)]
        for step, level in zip(self.rounds, self.LEVELS, strict=True):
            nodes, edges = step(nodes, edges, links, groups[level], averages[level])
        states = self.norm(nodes)
        return self.boundaries(edges), self.figure(states)[:, 0], states, edges


class MaskNet(nn.Module):
    """Takes `mask_inputs`, and returns logits (seeds, GUESSES, nodes) of "same region as the seed".

    A logit is a judgement on the pair of seeds, less the node's distance from the seed in an
    embedding that includes position, under a metric that the seed chooses.
    """

    def __init__(self, place_features: int, pair_features: int) -> None:
        super().__init__()
        self.embedding = mlp(WIDTH, WIDTH, EMBEDDING)
        self.place = nn.Linear(place_features, WIDTH)
        self.pairs = nn.Linear(pair_features + 1, PAIR_WIDTH)
        self.sides = nn.ModuleList(nn.Linear(WIDTH, 2 * PAIR_WIDTH) for _ in range(2))
        self.attend = nn.Linear(PAIR_WIDTH, 2)
        self.update = mlp(3 * WIDTH + 2 * EMBEDDING + 2, 2 * WIDTH, WIDTH)
        self.judge = mlp(PAIR_WIDTH, PAIR_WIDTH, GUESSES)
        self.metric = nn.Linear(WIDTH, GUESSES * (2 * EMBEDDING + 1))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.logits(*inputs, chosen=slice(None))

    def logits(self, *inputs: Tensor, chosen: Tensor | slice) -> Tensor:
        states, centres, shares, groups, placement, pairs = inputs
        average = averaging(groups, placement.shape[0], shares)
        points = self.embedding(states) + nn.functional.pad(6 * centres, (0, EMBEDDING - 2))
        seeds, anchors = average @ states + self.place(placement), average @ points
        apart = _distances(anchors, torch.ones_like(anchors), anchors)
        pairs = self.pairs(torch.cat([pairs, apart[..., None] / 2], dim=2))

        # Each seed gathers a first idea of its region from the others, and then judges again.
        own, other = self.sides[0](seeds).chunk(2, dim=1)
        pairs = pairs + own[:, None] + other
        attention = self.attend(pairs.relu()).transpose(1, 2) + placement[:, 0]
        gathered = attention.softmax(dim=2) @ torch.cat([seeds, anchors], dim=1)
        mass = attention.logsumexp(dim=2) / 3
        seeds = seeds + self.update(torch.cat([seeds, gathered.flatten(1), mass], dim=1))
        own, other = self.sides[1](seeds).chunk(2, dim=1)
        coarse = self.judge((pairs[chosen] + own[chosen, None] + other).relu()).transpose(1, 2)

        metric = self.metric(seeds[chosen]).view(-1, GUESSES, 2 * EMBEDDING + 1)
        shift, stretch, radius = metric.split([EMBEDDING, EMBEDDING, 1], dim=2)
        middle = (anchors[chosen, None] + gathered[chosen, :1, WIDTH:]) / 2 + shift / 4
        distances = _distances(middle, nn.functional.softplus(stretch), points)
        return (2 * coarse + radius + 2).index_select(2, groups) - distances


class ScoreNet(nn.Module):
    """Takes `score_inputs`, and returns (candidates, 3) estimates from 0 to 1: the IoU with the
    nearest object, and the merit as a match for an object and for a region of any kind.
    """

    def __init__(self, measurements: int, states: int) -> None:
        super().__init__()
        self.measurements = nn.Linear(measurements, 96)
        self.states = nn.Linear(states, 96, bias=False)
        self.out = mlp(96, 48, 3)

    def forward(self, measurements: Tensor, states: Tensor) -> Tensor:
        return self.logits(measurements, states).sigmoid()

    def logits(self, measurements: Tensor, states: Tensor) -> Tensor:
        return self.out((self.measurements(measurements) + self.states(states)).relu())


def _distances(middles: Tensor, stretches: Tensor, points: Tensor) -> Tensor:
    """From each (..., d) middle to each (n, d) point, with squared axes weighted by `stretches`."""
    own = (stretches * middles * middles).sum(dim=-1, keepdim=True)
    left = torch.cat([stretches, -2 * stretches * middles, own], dim=-1)
    right = torch.cat([points * points, points, torch.ones_like(points[:, :1])], dim=1)
    return (left @ right.T).clamp(min=0.01).sqrt()
