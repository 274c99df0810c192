"""The method's trained functions. Each is a logistic model, kept under its name in the model."""

import numpy as np

from regionmill.tasks import logistic
from regionmill.tasks.recipe import Model


def predict(model: Model, name: str, features: np.ndarray) -> np.ndarray:
    """Return float32 probabilities (n,) for `features` (n, d).

    A function takes as many leading columns as it was fitted to. New features therefore go last,
    and the model files of earlier releases keep working.
    """
    output, hidden = model[f"{name}_output"], model.arrays.get(f"{name}_hidden")
    columns = len(output if hidden is None else hidden) - 1
    return logistic.predict(features[:, :columns].astype(np.float32, copy=False), output, hidden)


def is_fitted(model: Model, name: str) -> bool:
    return f"{name}_output" in model.arrays
