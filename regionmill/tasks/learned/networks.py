"""Run a model's ONNX graphs."""

import threading
from collections.abc import Mapping

import numpy as np
import onnxruntime

from regionmill.errors import RegionmillError
from regionmill.tasks.recipe import Model

_MAX_SESSIONS = 16
_sessions: dict[tuple[str, str], onnxruntime.InferenceSession] = {}
_lock = threading.Lock()


def run_network(model: Model, name: str, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Run one of the model's graphs on those of the named `inputs` that it takes.

    Graphs of model format 1 number their inputs, so a new input must come after the others.
    """
    session = _session(model, name)
    numbered = {f"input{index}": array for index, array in enumerate(inputs.values())}
    offered = {**numbered, **inputs}
    return session.run(None, {taken.name: offered[taken.name] for taken in session.get_inputs()})


def _session(model: Model, name: str) -> onnxruntime.InferenceSession:
    key = model.digest, name
    with _lock:
        if key not in _sessions:
            if name not in model.arrays:
                raise RegionmillError(f"this {model.method} model has no network {name!r}")
            if len(_sessions) >= _MAX_SESSIONS:
                del _sessions[next(iter(_sessions))]
            onnxruntime.disable_telemetry_events()
            options = onnxruntime.SessionOptions()
            # Parallelism is over images, and one thread makes results the same on every worker.
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.enable_mem_pattern = False  # it would keep a plan for every input shape
            _sessions[key] = onnxruntime.InferenceSession(
                model[name].tobytes(), options, providers=["CPUExecutionProvider"]
            )
        return _sessions[key]
