"""The method's small trained functions: logistic models, with or without a hidden layer."""

import numpy as np

from regionmill.tasks.recipe import Model


def predict(model: Model, name: str, features: np.ndarray) -> np.ndarray:
    """Float32 values in [0, 1] for rows of features. A matrix's last row is its bias."""
    values = features.astype(np.float32, copy=False)
    if (hidden := model.arrays.get(f"{name}_hidden")) is not None:
        values = values @ hidden[:-1]
        values += hidden[-1]
        np.maximum(values, 0, out=values)
    output = model[f"{name}_output"]
    return logistic(values @ output[:-1] + output[-1])


def logistic(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(values / 2)
