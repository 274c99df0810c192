"""Logistic models, with or without a hidden layer: what `gls` and `multicue` learn."""

import numpy as np


def predict(
    features: np.ndarray, output: np.ndarray, hidden: np.ndarray | None = None
) -> np.ndarray:
    """Return a probability for each row of `features` (n, d).

    `hidden` is (d + 1, width), and `output` is (width + 1,), or (d + 1,) without a hidden layer.
    The last row of each is its bias.
    """
    values = features
    if hidden is not None:
        values = features @ hidden[:-1]
        values += hidden[-1]
        np.maximum(values, 0, out=values)
    return logistic(values @ output[:-1] + output[-1])


def logistic(values: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(-values)), in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(values / 2)
