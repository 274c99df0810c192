"""PyTorch modules to the arrays of a model file, and back."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from regionmill.errors import RegionmillError
from regionmill.tasks.recipe import Model


def exported(
    name: str, network: nn.Module, inputs: Sequence[np.ndarray], free_axes: Sequence[Sequence[int]]
) -> dict[str, np.ndarray]:
    """The ONNX graph under `name`, and the weights under `name/...` for further training."""
    names = [f"input{index}" for index in range(len(inputs))]
    graph = io.BytesIO()
    # The tracing exporter takes a second where the newer one takes half a minute, and writes no
    # stack traces, with the trainer's paths, into the graph.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(torch.from_numpy(array) for array in inputs),
            graph,
            input_names=names,
            dynamic_axes={name: list(axes) for name, axes in zip(names, free_axes, strict=True)},
            opset_version=20,
            dynamo=False,
        )
    weights = {f"{name}/{key}": value.numpy().copy() for key, value in network.state_dict().items()}
    return {name: np.frombuffer(graph.getvalue(), np.uint8), **weights}


def restore(name: str, network: nn.Module, model: Model) -> None:
    """Give `network` the weights that `exported` kept."""
    try:
        state = {key: torch.tensor(model[f"{name}/{key}"]) for key in network.state_dict()}
        network.load_state_dict(state)
    except (KeyError, RuntimeError):
        raise RegionmillError(f"the starting model's network {name!r} has another shape") from None
