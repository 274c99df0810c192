"""Fit the logistic models that `tasks.logistic` evaluates, with or without a hidden layer."""

import numpy as np
from scipy.optimize import minimize

from regionmill.tasks.logistic import logistic

MAX_STEPS = 200


def fit_logistic(
    features: np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
    *,
    importance: np.ndarray | None = None,
    width: int = 0,
    decay: float = 1e-4,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Minimise the mean cross-entropy, by L-BFGS.

    Parameters
    ----------
    features : (n, d) array
    targets : (n,) array of values from 0 to 1
    rng : Generator
        Draws the first weights.
    importance : (n,) array, optional
        Each row's weight in the mean.
    width : int
        Units in the hidden layer. 0 is no hidden layer.
    decay : float
        The penalty on squared weights, for features of unit spread.

    Returns
    -------
    output, hidden
        Float32 weights for `tasks.logistic.predict`.
    """
    mean = features.mean(axis=0, dtype=float)
    spread = features.std(axis=0, dtype=float) + 1e-3
    inputs = np.ones((len(features), features.shape[1] + 1), np.float32)  # the last is for a bias
    inputs[:, :-1] = (features - mean) / spread
    targets = targets.astype(np.float32)
    importance = np.ones(len(targets)) if importance is None else importance
    shares = (importance / importance.sum()).astype(np.float32)
    hidden_size = inputs.shape[1] * width
    output_size = width + 1 if width else inputs.shape[1]

    def layers(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vector[:hidden_size].reshape(inputs.shape[1], width), vector[hidden_size:]

    def loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        hidden, output = layers(vector.astype(np.float32))
        values = np.maximum(inputs @ hidden, 0) if width else inputs[:, :-1]
        logits = values @ output[:-1] + output[-1]
        entropy = (shares * (np.logaddexp(0, logits) - targets * logits)).sum(dtype=float)
        errors = shares * (logistic(logits) - targets)
        slopes = [errors @ values, [errors.sum()]]
        if width:
            hidden_slopes = inputs.T @ ((values > 0) * errors[:, None]) * output[:-1]
            slopes.insert(0, hidden_slopes.ravel())
        return entropy + decay * (vector @ vector) / 2, np.concatenate(slopes) + decay * vector

    start = rng.normal(0, 0.1, hidden_size + output_size)
    options = {"maxiter": MAX_STEPS}
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    hidden, output = layers(best)

    # Fold the standardisation into the first layer, so that the model takes raw features.
    first = hidden if width else output[:, None]
    first[:-1] /= spread[:, None]
    first[-1] -= mean @ first[:-1]
    return output.astype(np.float32), hidden.astype(np.float32) if width else None
