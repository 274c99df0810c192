"""The networks that see superpixels: for boundaries, for each seed's masks, and for scores."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from regionmill.tasks.learned.features import CONTEXT_LEVELS

WIDTH, EDGE_WIDTH, PAIR_WIDTH = 64, 32, 16
EMBEDDING, KEY_WIDTH = 18, 8
GUESSES = 4  # masks for each seed: the first is the likeliest object, the rest are alternatives


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def averaging(groups: Tensor, count: int, shares: Tensor) -> Tensor:
    """Return the (count, n) matrix that averages nodes over each group."""
    weights = torch.where(groups == torch.arange(count, device=groups.device)[:, None], shares, 0.0)
    return weights / (weights.sum(dim=1, keepdim=True) + 1e-9)


def rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, in the form with the fastest gradient and the plainest ONNX."""
    return table.index_select(0, indices.flatten()).view(*indices.shape, table.shape[1])


class Links(NamedTuple):
    """The graph's structure: each edge's ends, and the fields of `Scene` of the same names."""

    first: Tensor
    second: Tensor
    neighbours: Tensor
    via: Tensor
    contact: Tensor


class MessagePassing(nn.Module):
    """One message-passing layer, on (n, WIDTH) nodes and (e, EDGE_WIDTH) edges.

    Each edge is updated from its two ends. Each node is then updated from the neighbours that a
    gate takes to be in its own region, from its other neighbours, and from its context group.
    """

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
        self, nodes: Tensor, edges: Tensor, links: Links, groups: Tensor, average: Tensor
    ) -> tuple[Tensor, Tensor]:
        normal = self.norm(nodes)
        ends = self.ends(normal)
        first, second = rows(ends, links.first), rows(ends, links.second)
        edges = edges + self.edge(torch.cat([edges, first + second, (first - second).abs()], dim=1))

        same = rows(self.gate(edges).sigmoid(), links.via)[..., 0] * links.contact
        other = links.contact - same
        weights = torch.stack([same / (same.sum(dim=1, keepdim=True) + 0.05), other], dim=1)
        messages = (weights @ rows(normal, links.neighbours)).flatten(1)
        hidden = self.node(torch.cat([normal, messages], dim=1))
        hidden = hidden + rows(self.region(average @ normal), groups)
        return nodes + self.out(hidden.relu()), edges


class GraphNetwork(nn.Module):
    """Takes `graph_inputs`, and returns `GraphOutputs`.

    In each input layer, what `deep` adds comes last, so that it can start from `fast`'s weights.
    """

    LEVELS = (0, 2, 1)  # which of the CONTEXT_LEVELS each layer pools over

    def __init__(self, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.nodes = mlp(widths["nodes"] + widths["node_evidence"], WIDTH, WIDTH)
        self.descriptors = nn.Linear(widths["descriptors"], WIDTH)
        self.edges = mlp(widths["edges"] + widths["edge_evidence"] + 2, 2 * EDGE_WIDTH, EDGE_WIDTH)
        self.layers = nn.ModuleList(MessagePassing() for _ in self.LEVELS)
        self.norm = nn.LayerNorm(WIDTH)
        self.boundaries = mlp(EDGE_WIDTH, EDGE_WIDTH, 2)
        self.figure = nn.Linear(WIDTH, 1)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        boundaries, figure, states, edges = self.logits(*inputs)
        return boundaries.sigmoid(), figure.sigmoid(), states, edges

    def logits(
        self,
        nodes: Tensor,
        descriptors: Tensor,
        edges: Tensor,
        ends: Tensor,
        neighbours: Tensor,
        via: Tensor,
        contact: Tensor,
        groups: Tensor,
        shares: Tensor,
        node_evidence: Tensor,
        edge_evidence: Tensor,
    ) -> tuple[Tensor, ...]:
        links = Links(ends[:, 0], ends[:, 1], neighbours, via, contact)
        # How far apart the boxes of the wholes are that an edge's ends predict.
        boxes = node_evidence[:, :4]
        gaps = (rows(boxes, links.first) - rows(boxes, links.second)).abs()
        gaps = (gaps[:, 0::2] + gaps[:, 1::2] + 0.01).log() / 2 + 1
        flags = len(CONTEXT_LEVELS)
        edges = torch.cat([edge_evidence, gaps, edges[:, -flags:], edges[:, :-flags]], dim=1)

        nodes = self.nodes(torch.cat([nodes, node_evidence], dim=1))
        nodes = nodes + 2 * self.descriptors(descriptors)
        edges = self.edges(edges)
        for layer, level in zip(self.layers, self.LEVELS, strict=True):
            average = averaging(groups[level], CONTEXT_LEVELS[level], shares)
            nodes, edges = layer(nodes, edges, links, groups[level], average)
        states = self.norm(nodes)
        return self.boundaries(edges), self.figure(states)[:, 0], states, edges


class MaskNetwork(nn.Module):
    """Takes `mask_inputs`, and returns logits (seeds, GUESSES, nodes) of "in the seed's region".

    A logit has three terms: a judgement on the pair of seeds; the node's distance from the seed,
    in an embedding that includes position; and the detections that the seed attends to.
    """

    def __init__(self, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.embedding = mlp(WIDTH, WIDTH, EMBEDDING)
        self.place = nn.Linear(widths["placement"], WIDTH)
        self.pairs = nn.Linear(widths["pairs"] + 2, PAIR_WIDTH)
        self.sides = nn.ModuleList(nn.Linear(WIDTH, 2 * PAIR_WIDTH) for _ in range(2))
        self.attend = nn.Linear(PAIR_WIDTH, 2)
        self.update = mlp(3 * WIDTH + 2 * EMBEDDING + 2, 2 * WIDTH, WIDTH)
        self.judge = nn.Linear(PAIR_WIDTH, GUESSES)
        self.metric = nn.Linear(WIDTH, GUESSES * (2 * EMBEDDING + 2))
        self.keys = mlp(widths["detection_features"], 32, KEY_WIDTH)
        self.queries = nn.Linear(WIDTH, GUESSES * KEY_WIDTH)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.logits(*inputs)

    def logits(
        self,
        states: Tensor,
        centres: Tensor,
        shares: Tensor,
        groups: Tensor,
        placement: Tensor,
        pairs: Tensor,
        detection_logits: Tensor,
        detection_features: Tensor,
        chosen: Tensor | slice = slice(None),
    ) -> Tensor:
        """Return the logits of the `chosen` seeds."""
        average = averaging(groups, placement.shape[0], shares)
        points = self.embedding(states) + F.pad(6 * centres, (0, EMBEDDING - 2))
        seeds = average @ states + self.place(placement)
        anchors = average @ points
        apart = _distances(anchors, torch.ones_like(anchors), anchors)

        # (seeds, detections): how well each detection holds each seed, and how good it is.
        held = (detection_logits.sigmoid() @ average.T).T
        fit = 2 * (held + 0.002).log() + detection_features[:, :2].mean(dim=1)
        together = fit.softmax(dim=1) @ held.T
        pairs = self.pairs(torch.cat([torch.stack([apart / 2, 3 * together], dim=2), pairs], dim=2))

        # Each seed gathers a first idea of its region from the others, and then judges again.
        own, other = self.sides[0](seeds).chunk(2, dim=1)
        attention = self.attend((pairs + own[:, None] + other).relu()).transpose(1, 2)
        attention = attention + placement[:, 0]
        gathered = attention.softmax(dim=2) @ torch.cat([seeds, anchors], dim=1)
        mass = attention.logsumexp(dim=2) / 3
        seeds = seeds + self.update(torch.cat([seeds, gathered.flatten(1), mass], dim=1))
        own, other = self.sides[1](seeds).chunk(2, dim=1)
        coarse = self.judge((pairs[chosen] + own[chosen, None] + other).relu()).transpose(1, 2)

        metric = self.metric(seeds[chosen]).view(-1, GUESSES, 2 * EMBEDDING + 2)
        shift, stretch, radius, trust = metric.split([EMBEDDING, EMBEDDING, 1, 1], dim=2)
        middle = (anchors[chosen, None] + gathered[chosen, :1, WIDTH:]) / 2 + shift / 4
        distances = _distances(middle, F.softplus(stretch), points)

        queries = self.queries(seeds[chosen]).view(-1, GUESSES, KEY_WIDTH)
        choice = (queries @ self.keys(detection_features).T + fit[chosen, None]).softmax(dim=2)
        detected = (trust.sigmoid() * choice) @ detection_logits
        members = groups == torch.arange(placement.shape[0], device=groups.device)[:, None]
        return (2 * coarse + radius + 2) @ members.float() + detected - distances


class ScoreNetwork(nn.Module):
    """Takes `score_inputs`, and returns (candidates, 4) estimates from 0 to 1.

    They are the IoU with the nearest whole region of any kind, the merit as a match for an object,
    the merit as a match for another region, and the confidence of being an object.
    """

    def __init__(self, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.hidden = nn.Linear(sum(widths.values()), 128)
        self.out = mlp(128, 64, 4)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.logits(*inputs).sigmoid()

    def logits(self, measurements: Tensor, states: Tensor, agreement: Tensor) -> Tensor:
        return self.out(self.hidden(torch.cat([measurements, agreement, states], dim=1)).relu())


def _distances(middles: Tensor, stretches: Tensor, points: Tensor) -> Tensor:
    """Measure from each (..., d) middle to each (n, d) point. `stretches` weighs the axes."""
    own = (stretches * middles * middles).sum(dim=-1, keepdim=True)
    left = torch.cat([stretches, -2 * stretches * middles, own], dim=-1)
    right = torch.cat([points * points, points, torch.ones_like(points[:, :1])], dim=1)
    return (left @ right.T).clamp(min=0.01).sqrt()
