"""Train the four networks of `fast` or `deep`, each on the outputs of those before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from regionmill.errors import RegionmillError
from regionmill.models.backbone import with_backbone
from regionmill.tasks.learned.beliefs import believe, graph_inputs
from regionmill.tasks.learned.seeds import choose_seeds, mask_inputs
from regionmill.tasks.recipe import Model
from regionmill.training.learned.contour_net import ContourNet, train_contours
from regionmill.training.learned.graph_nets import GraphNet, MaskNet, ScoreNet
from regionmill.training.learned.graph_training import train_graph
from regionmill.training.learned.lessons import Lesson
from regionmill.training.learned.onnx_export import exported, restore
from regionmill.training.learned.samples import Sample, draw_samples
from regionmill.training.learned.score_training import candidate_rows, train_scores

Arrays = dict[str, np.ndarray]

# At an effort of 1, which made the shipped models.
CONTOUR_STEPS, GRAPH_STEPS, SCORE_STEPS = 14_000, 5_000, 3_000
GRAPH_VIEWS, SCORE_VIEWS = 3_500, 1_000
MAX_VIEWS = 4_000  # all are held in memory, at 1 MB each for `fast` and 2.5 MB for `deep`


@dataclass(frozen=True)
class Plan:
    """start: the model to go on from, or None for scratch.
    contours: a model whose contour network is kept as it is, or None to train one.
    effort: scales every phase's length.
    """

    method: str
    start: Model | None = None
    contours: Model | None = None
    effort: float = 1.0
    seed: int = 0
    backbone: str | None = None

    def scaled(self, amount: int, least: int = 4) -> int:
        return max(round(amount * self.effort), least)

    def rate(self, from_scratch: float) -> float:
        return from_scratch if self.start is None else from_scratch / 5

    def begin(self) -> np.random.Generator:
        """Seed a phase, so that its result does not depend on which phases ran before."""
        # The steps are small, so on a busy machine threads would mostly wait for one another.
        torch.set_num_threads(1)
        torch.manual_seed(self.seed)
        return np.random.default_rng(self.seed)

    def started(self, name: str, network: nn.Module) -> nn.Module:
        if self.start is not None:
            restore(name, network, self.start)
        return network


def train(lessons: Sequence[Lesson], plan: Plan) -> Model:
    fixed = Model(plan.method, {})
    if plan.method == "deep":  # first, so that a failed download costs no training
        fixed = with_backbone(fixed, plan.backbone)
    learned = _contours(lessons, plan)

    def so_far() -> Model:
        return Model(plan.method, {**fixed.arrays, **learned})

    views = min(plan.scaled(GRAPH_VIEWS), MAX_VIEWS)
    learned |= _graph(list(draw_samples(lessons, so_far(), range(views), plan.seed)), plan)
    # New views, since the graph network is surer of those that it was trained on.
    fresh = range(views, views + min(plan.scaled(SCORE_VIEWS), MAX_VIEWS))
    learned |= _scores(draw_samples(lessons, so_far(), fresh, plan.seed), so_far(), plan)
    return Model(plan.method, learned)


def _contours(lessons: Sequence[Lesson], plan: Plan) -> Arrays:
    rng, network = plan.begin(), ContourNet()
    if plan.contours is None:
        train_contours(network, lessons, plan.scaled(CONTOUR_STEPS), rng)
    else:
        restore("contours", network, plan.contours)
    return exported("contours", network, [np.zeros((1, 3, 96, 128), np.float32)], [(2, 3)])


def _graph(samples: list[Sample], plan: Plan) -> Arrays:
    samples = [sample for sample in samples if len(sample.packed.graph) > 1]
    if not samples:
        raise RegionmillError("the training images are all of one flat colour")
    rng, scene = plan.begin(), max(samples, key=lambda sample: len(sample.packed.graph)).scene
    graph_example = graph_inputs(scene)
    graph_net = plan.started("graph", GraphNet(*(array.shape[1] for array in graph_example[:3])))

    def graph_arrays() -> Arrays:
        return exported("graph", graph_net, graph_example, [(0,)] * 7 + [(1,), (0,)])

    beliefs = believe(scene, Model(plan.method, graph_arrays()))
    seeds = choose_seeds(scene, beliefs)
    mask_net = plan.started("masks", MaskNet(seeds.placement.shape[-1], seeds.pairs.shape[-1]))
    train_graph(graph_net, mask_net, samples, plan.scaled(GRAPH_STEPS), plan.rate(4e-3), rng)
    mask_example = mask_inputs(scene, beliefs, seeds)
    return graph_arrays() | exported("masks", mask_net, mask_example, [(0,)] * 5 + [(0, 1)])


def _scores(samples: Iterable[Sample], model: Model, plan: Plan) -> Arrays:
    rng = plan.begin()
    rows = [candidate_rows(sample, model, rng) for sample in samples]
    example = rows[0].measurements, rows[0].states
    network = plan.started("scores", ScoreNet(*(array.shape[1] for array in example)))
    train_scores(network, rows, plan.scaled(SCORE_STEPS, least=200), plan.rate(4e-3), rng)
    return exported("scores", network, example, [(0,), (0,)])
