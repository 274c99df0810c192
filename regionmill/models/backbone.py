"""DINOv2-small for `deep`: fetch the weights, and turn them into an int8 ONNX graph."""

from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors import SafetensorError
from safetensors.numpy import load_file

from regionmill.errors import RegionmillError
from regionmill.models.hub import WEIGHTS, download_weights
from regionmill.tasks.learned.patches import LAYERS, PATCH, WIDTH
from regionmill.tasks.recipe import Model

REPOSITORY = "facebook/dinov2-small"
DIGEST = "9e7666a979a9a7b9fcfc4b5831ded01b3ecde471a94f86cf07fc7264c0516c78"
HEADS = 6


def with_backbone(model: Model, folder: str | None = None) -> Model:
    """`model` with the backbone's graph and position table added to its arrays."""
    advice = "name its folder with --backbone; or use the method fast"
    path = download_weights(REPOSITORY, advice) if folder is None else Path(folder, WEIGHTS)
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        raise RegionmillError(f"{path}: cannot read the {REPOSITORY} weights: {error}") from None
    # Features of any other network would run, and give poor regions without a word.
    if Model("backbone", weights).digest != DIGEST:
        raise RegionmillError(f"{path}: damaged, or not the weights of {REPOSITORY}")
    table = weights["embeddings.position_embeddings"][0, 1:]
    side = round(len(table) ** 0.5)
    added = {
        "backbone": np.frombuffer(_onnx_graph(weights), np.uint8),
        "backbone_positions": table.reshape(side, side, WIDTH),
    }
    return Model(model.method, {**model.arrays, **added})


def _onnx_graph(weights: dict[str, np.ndarray]) -> bytes:
    """(1, n, 588) patches and (1, n, 384) positions to the normalised tokens after LAYERS."""
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def op(kind: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(value, f"c{len(constants)}"))
                value = constants[-1].name
            names.append(value)
        nodes.append(helper.make_node(kind, names, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def linear(x: str, name: str, gain: np.ndarray | float = 1.0) -> str:
        matrix = weights[f"{name}.weight"].T * gain
        # Seven bits: full int8 weights saturate the 16-bit sums of CPUs without VNNI.
        step = np.abs(matrix).max(axis=0) / 63 + np.float32(1e-12)
        quantised, bias = np.rint(matrix / step).astype(np.int8), weights[f"{name}.bias"] * gain
        return op("DynamicQuantizeMatMul", x, quantised, step, "", bias, domain="com.microsoft")

    def norm(x: str, name: str) -> str:
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return op("LayerNormalization", x, scale, shift, epsilon=1e-6)

    stem = "embeddings.patch_embeddings.projection"
    x = op("MatMul", "patches", weights[f"{stem}.weight"].reshape(WIDTH, -1).T)
    x = op("Add", op("Add", x, weights[f"{stem}.bias"]), "positions")
    first = weights["embeddings.cls_token"] + weights["embeddings.position_embeddings"][:, :1]
    x = op("Concat", first, x, axis=1)
    taps = []
    for index in range(max(LAYERS)):
        layer = f"encoder.layer.{index}"
        y = norm(x, f"{layer}.norm1")
        parts = [linear(y, f"{layer}.attention.attention.{p}") for p in ("query", "key", "value")]
        y = op("MultiHeadAttention", *parts, num_heads=HEADS, domain="com.microsoft")
        y = linear(y, f"{layer}.attention.output.dense", weights[f"{layer}.layer_scale1.lambda1"])
        x = op("Add", x, y)
        y = op("Gelu", linear(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1"))
        x = op("Add", x, linear(y, f"{layer}.mlp.fc2", weights[f"{layer}.layer_scale2.lambda1"]))
        if index + 1 in LAYERS:
            taps.append(norm(x, "layernorm"))
    output = op("Concat", *taps, axis=2)

    def tensor(name: str, width: int) -> object:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None, width])

    inputs = [tensor("patches", 3 * PATCH * PATCH), tensor("positions", WIDTH)]
    graph = helper.make_graph(
        nodes, "dinov2", inputs, [tensor(output, len(taps) * WIDTH)], constants
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
