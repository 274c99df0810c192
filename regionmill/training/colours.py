"""Random changes of colour, for the training views of every method."""

import numpy as np

_TO_GREY = np.full((3, 3), 1 / 3)
_QUARTER_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / 3**0.5  # of hue, about grey


def colour_matrix(
    rng: np.random.Generator, saturation: float, cast: float, hue: float = 0
) -> np.ndarray:
    """Return a (3, 3) matrix for `cv2.transform`, with a random brightness and colour cast.

    It scales the saturation, and turns the hue by `hue` radians. `cast` is the standard deviation
    of each channel's gain.
    """
    turned = np.cos(hue) * (np.eye(3) - _TO_GREY) + np.sin(hue) * _QUARTER_TURN
    gains = rng.uniform(0.7, 1.25) * rng.normal(1, cast, (3, 1))
    return gains * (_TO_GREY + saturation * turned)
