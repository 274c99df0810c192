"""Fit the logistic models and one-layer networks that `tasks.multicue.network` evaluates."""

import numpy as np
from scipy.optimize import minimize

from regionmill.tasks.multicue.network import logistic

STEPS = 200


def fit_network(
    name: str,
    features: np.ndarray,
    targets: np.ndarray,
    importance: np.ndarray,
    rng: np.random.Generator,
    width: int = 0,
    decay: float = 1e-4,
) -> dict[str, np.ndarray]:
    """Minimise the weighted cross-entropy with targets in [0, 1]. `width` 0 is no hidden layer."""
    mean, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float) + 1e-3
    inputs = np.column_stack([(features - mean) / spread, np.ones(len(features))]).astype("f4")
    targets, importance = targets.astype("f4"), (importance / importance.sum()).astype("f4")
    split = inputs.shape[1] * width

    def layers(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vector[:split].reshape(inputs.shape[1], width), vector[split:]

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        hidden, output = layers(vector.astype("f4"))
        values = np.maximum(inputs @ hidden, 0) if width else inputs[:, :-1]
        logits = values @ output[:-1] + output[-1]
        errors = importance * (logistic(logits) - targets)
        slopes = [errors @ values, [errors.sum()]]
        if width:
            slopes.insert(0, (inputs.T @ ((values > 0) * errors[:, None]) * output[:-1]).ravel())
        entropy = (importance * (np.logaddexp(0, logits) - targets * logits)).sum(dtype=float)
        return entropy + decay * (vector @ vector) / 2, np.concatenate(slopes) + decay * vector

    start = rng.normal(0, 0.1, split + (width + 1 if width else inputs.shape[1]))
    hidden, output = layers(
        minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS}).x
    )
    first = hidden if width else output[:, None]  # takes over the inputs' standardisation
    first[:-1] /= spread[:, None]
    first[-1] -= mean @ first[:-1]
    arrays = {f"{name}_output": output} | ({f"{name}_hidden": hidden} if width else {})
    return {key: array.astype(np.float32) for key, array in arrays.items()}


def balanced(targets: np.ndarray) -> np.ndarray:
    """Importance under which the positives and the negatives count the same."""
    share = np.clip(targets.mean(), 1e-3, 1 - 1e-3)
    return targets / share + (1 - targets) / (1 - share)
