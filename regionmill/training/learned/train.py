"""Train the four networks of `fast` or `deep`, each on the outputs of those before it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from regionmill.models.backbone import with_backbone
from regionmill.tasks.learned.boundaries import graph_inputs, graph_network
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.measurements import score_inputs
from regionmill.tasks.learned.oversegmentation import image_inputs
from regionmill.tasks.learned.recipe import describe, find_candidates
from regionmill.tasks.learned.seeds import choose_seeds, mask_inputs
from regionmill.tasks.recipe import Model
from regionmill.training.learned.fitting import Phase
from regionmill.training.learned.graph_networks import GraphNetwork, MaskNetwork, ScoreNetwork
from regionmill.training.learned.graph_training import train_graph_networks
from regionmill.training.learned.image_network import ImageNetwork
from regionmill.training.learned.image_training import train_image_network
from regionmill.training.learned.image_weights import load_image_weights
from regionmill.training.learned.onnx_export import Arrays, exported, quantised, restore
from regionmill.training.learned.plan import Plan
from regionmill.training.learned.score_training import train_score_network
from regionmill.training.learned.views import Views

BUDGETS = {
    "fast": Budget(superpixels=1200, seeds=96, detections=128, patches=0, outline_states=False),
    "deep": Budget(superpixels=1800, seeds=128, detections=176, patches=266, zoom=125),
}
# The steps at an effort of 1, and the peak learning rates of new networks.
NEW_IMAGE_STEPS, IMAGE_STEPS, GRAPH_STEPS, SCORE_STEPS = 20_000, 3_000, 9_000, 7_000
NEW_IMAGE_RATE, GRAPH_RATE, SCORE_RATE = 2e-3, 4e-3, 4e-3
# A trained image network needs a far lower rate. It learned from batches sixteen times as large,
# and at 1e-3 the noise of ours costs it .05 of ABO within sixty steps.
IMAGE_RATE = 1e-4
CALIBRATION_VIEWS = 32
TITLES = {
    "image": "phase 1 of 3, image network",
    "graph": "phase 2 of 3, graph networks",
    "scores": "phase 3 of 3, score network",
}


@dataclass(frozen=True)
class Trainer:
    """Runs the phases of a plan. `checkpoints` is the folder that holds each one's state."""

    views: Views
    plan: Plan
    checkpoints: Path

    def phase(self, name: str, steps: int, rate: float) -> Phase:
        return Phase(
            name=name,
            title=TITLES[name],
            steps=steps,
            rate=rate,
            seed=self.plan.seed,
            checkpoint=self.checkpoints / f"{name}.pt",
            device=torch.device(self.plan.device),
            workers=self.plan.workers,
        )

    def begin(self, name: str, network: nn.Module) -> None:
        """Give a network the starting model's weights, if there is such a model."""
        if self.plan.start is not None:
            restore(name, network, self.plan.start)

    def finish(self, name: str, network: nn.Module, example: Arrays) -> Arrays:
        """Export a trained network, moved back towards its start (Wortsman et al., 2022)."""
        if self.plan.keep:
            trained = [parameter.detach().clone() for parameter in network.parameters()]
            self.begin(name, network)
            for parameter, value in zip(network.parameters(), trained, strict=True):
                parameter.data.lerp_(value, 1 - self.plan.keep)
        return exported(name, network, example)


def train(views: Views, plan: Plan, checkpoints: Path) -> Model:
    """Return the trained model. A rerun goes on from the folder `checkpoints`."""
    # The steps are small, so on a busy machine threads would mostly wait for one another.
    torch.set_num_threads(1)
    fixed = Model(plan.method, {})
    if plan.method == "deep":  # first, so that a failed download costs no training
        fixed = with_backbone(fixed, plan.backbone)
    trainer = Trainer(views, plan, checkpoints)
    learned = BUDGETS[plan.method].as_arrays()
    for train_phase in (_image_phase, _graph_phase, _score_phase):
        torch.manual_seed(plan.seed)
        learned |= train_phase(trainer, Model(plan.method, {**fixed.arrays, **learned}))
    return Model(plan.method, learned)


def _image_phase(trainer: Trainer, model: Model) -> Arrays:
    views, plan = trainer.views, trainer.plan
    if plan.contours is not None:
        arrays = plan.contours.arrays
        return {name: arrays[name] for name in arrays if name.partition("/")[0] == "image"}
    network = ImageNetwork()
    trainer.begin("image", network)
    new = plan.start is None and not load_image_weights(network, plan.image_weights)
    steps = plan.image_steps
    if steps is None:
        steps = plan.scaled(NEW_IMAGE_STEPS if new else IMAGE_STEPS)
    phase = trainer.phase("image", steps, NEW_IMAGE_RATE if new else IMAGE_RATE)
    train_image_network(network, views, phase, new)

    photos = (views.photo(phase.rng(view, "calibrate")) for view in range(CALIBRATION_VIEWS))
    examples = [image_inputs(photo.pixels, Budget.of(model)) for photo in photos]
    arrays = trainer.finish("image", network, examples[0])
    return arrays | {"image": quantised(arrays["image"], examples)}


def _graph_phase(trainer: Trainer, model: Model) -> Arrays:
    views, plan = trainer.views, trainer.plan
    budget = Budget.of(model)
    scene = describe(_example_image(), model, budget)
    graph_example = graph_inputs(scene)
    graph = GraphNetwork(_widths(graph_example))
    untrained = Model(plan.method, exported("graph", graph, graph_example))
    predicted = graph_network(scene, untrained)
    mask_example = mask_inputs(scene, predicted, choose_seeds(scene, predicted, budget))
    masks = MaskNetwork(_widths(mask_example))
    trainer.begin("graph", graph)
    trainer.begin("masks", masks)
    phase = trainer.phase("graph", plan.scaled(GRAPH_STEPS), plan.rate(GRAPH_RATE))
    train_graph_networks(graph, masks, views, model, phase)
    arrays = trainer.finish("graph", graph, graph_example)
    return arrays | trainer.finish("masks", masks, mask_example)


def _score_phase(trainer: Trainer, model: Model) -> Arrays:
    views, plan, budget = trainer.views, trainer.plan, Budget.of(model)
    scene = describe(_example_image(), model, budget)
    example = score_inputs(scene, *find_candidates(scene, model, budget), budget)
    network = ScoreNetwork(_widths(example))
    trainer.begin("scores", network)
    phase = trainer.phase("scores", plan.scaled(SCORE_STEPS), plan.rate(SCORE_RATE))
    train_score_network(network, views, model, phase)
    return trainer.finish("scores", network, example)


def _example_image() -> np.ndarray:
    """Return a picture with many superpixels, from which the exporter learns the inputs' shapes."""
    blocks = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    return blocks.repeat(8, axis=0).repeat(8, axis=1)


def _widths(inputs: Arrays) -> dict[str, int]:
    return {name: array.shape[-1] for name, array in inputs.items()}
