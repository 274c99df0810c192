"""PyTorch modules to the arrays of a model file, and back."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import nn

from regionmill.errors import RegionmillError
from regionmill.tasks.recipe import Model

Arrays = dict[str, np.ndarray]

# The axes whose length varies between images, for each input that has other than just the first.
FREE_AXES = {
    "image": {"pixels": {2: "height", 3: "width"}},
    "graph": {"groups": {1: "nodes"}},
    "masks": {
        "pairs": {0: "seeds", 1: "seeds"},
        "detection_logits": {0: "detections", 1: "nodes"},
    },
}
# These stay in float32: the stem is quicker so, and 8 bits are too coarse for the others.
UNQUANTISED = ("/stem", "/position", "/attention", "/cells")


def exported(name: str, network: nn.Module, example: Mapping[str, np.ndarray]) -> Arrays:
    """Return the ONNX graph under `name`, and the weights under `name/...` for further training."""
    special = FREE_AXES.get(name, {})
    graph = io.BytesIO()
    # The tracing exporter takes a second where the newer one takes half a minute, and writes no
    # stack traces, with the trainer's paths, into the graph.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(torch.from_numpy(array) for array in example.values()),
            graph,
            input_names=list(example),
            dynamic_axes={key: special.get(key, {0: f"{key}_rows"}) for key in example},
            opset_version=20,
            dynamo=False,
        )
    weights = {f"{name}/{key}": value.numpy().copy() for key, value in network.state_dict().items()}
    return {name: np.frombuffer(graph.getvalue(), np.uint8), **weights}


def quantised(graph: np.ndarray, examples: Iterable[Arrays]) -> np.ndarray:
    """Convert the image network's convolutions to 8 bits, with ranges measured on `examples`."""
    remaining = iter(examples)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Arrays | None:
            return next(remaining, None)

    model = onnx.load_from_string(graph.tobytes())
    logging.disable(logging.WARNING)  # it advises a preprocessing that this graph does not need
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "image.onnx")
            quantization.quantize_static(
                model,
                path,
                Reader(),
                op_types_to_quantize=["Conv", "Add", "Relu", "Resize"],
                nodes_to_exclude=[
                    node.name for node in model.graph.node if node.name.startswith(UNQUANTISED)
                ],
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # 8-bit weights saturate the sums of CPUs without VNNI
                extra_options={"CalibMovingAverage": True},
            )
            return np.frombuffer(path.read_bytes(), np.uint8)
    finally:
        logging.disable(logging.NOTSET)


def restore(name: str, network: nn.Module, model: Model) -> None:
    """Give `network` the weights that `exported` kept. Inputs that are new start at zero."""
    state = network.state_dict()
    try:
        for key, weights in state.items():
            stored = torch.tensor(model[f"{name}/{key}"])
            if stored.ndim == 2:
                weights.zero_()[:, : stored.shape[1]] = stored
            else:
                weights.copy_(stored)
    except (KeyError, RuntimeError):
        raise RegionmillError(f"the starting model's network {name!r} has another shape") from None
