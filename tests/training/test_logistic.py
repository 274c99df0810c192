import numpy as np
import pytest

from regionmill.tasks.logistic import predict
from regionmill.training.logistic import fit_logistic


@pytest.mark.parametrize("width", [0, 8])
def test_a_fitted_model_predicts_from_raw_features(width):
    rng = np.random.default_rng(0)
    features = rng.normal([50, -3], [10, 0.1], (500, 2))
    targets = 1 / (1 + np.exp(-(features - [50, -3]) @ [0.1, -10]))
    weights = fit_logistic(features, targets, rng, width=width, decay=1e-6)
    assert predict(features, *weights) == pytest.approx(targets, abs=0.03)
