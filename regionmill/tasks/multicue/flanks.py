"""How a pair of medial discs differs from what lies beside it.

A symmetric part is a ribbon: it differs from both its flanks, which often resemble each other.
"""

import cv2
import numpy as np

ALONG = (-0.5, 0.0, 0.5)  # where each strip is read, in long half-axes from the centre
FLANKS = (1.5, 2.5)  # in short half-axes from the centre
BEYOND = 1.4  # where the two ends are read, in long half-axes
FEATURES = 10 + 11 * len(FLANKS)
TEXTURE = 3  # the picture's channel after L, a and b


def colour_and_texture(smooth: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """From these fields of a `Layer`, return (h, w, 4): L, a, b, and the root of L's slope."""
    texture = 8 * np.sqrt(np.abs(gradients[:, 0]).sum(axis=0))
    return np.dstack([*smooth, texture])


def flank_features(picture: np.ndarray, frames: np.ndarray, disc_size: float) -> np.ndarray:
    """Compare each ellipse's inside with its flanks and its ends. Returns (k, FEATURES).

    picture: from `colour_and_texture`. frames: (k, 5) `ellipses`. Lengths are in its pixels.
    No feature depends on which way an ellipse's axes point.
    """
    if not len(frames):  # OpenCV refuses to read nothing
        return np.empty((0, FEATURES), np.float32)
    picture = cv2.blur(picture, (2 * round(disc_size / 5) + 1,) * 2)
    x, y, long, short, angle = frames.T.astype(np.float32)

    def read(along: tuple[float, ...], across: float) -> np.ndarray:
        """Return the picture's values (len(along), k, 4) at these places in each ellipse."""
        u, v = np.array(along, np.float32)[:, None] * long, across * short
        xs = x + u * np.cos(angle) - v * np.sin(angle) - 0.5
        ys = y + u * np.sin(angle) + v * np.cos(angle) - 0.5
        return cv2.remap(picture, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    axis = read(ALONG, 0)
    inside = axis.mean(axis=0)
    columns = [_differences(axis[0], axis[-1]), inside[:, TEXTURE:]]
    for distance in FLANKS:
        left, right = read(ALONG, -distance), read(ALONG, distance)
        to_left = _differences(axis, left).mean(axis=0)
        to_right = _differences(axis, right).mean(axis=0)
        left, right = left.mean(axis=0), right.mean(axis=0)
        textures = np.sort(np.column_stack([left[:, TEXTURE], right[:, TEXTURE]]))
        columns += [np.minimum(to_left, to_right), np.maximum(to_left, to_right)]
        columns += [_differences(left, right), textures]
    to_ends = _differences(read((-BEYOND, BEYOND), 0), inside)
    columns += [to_ends.min(axis=0), to_ends.max(axis=0)]
    return np.sqrt(np.maximum(np.hstack(columns), 0))


def _differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """From (..., 4) values to (..., 3) differences: in lightness, in hue and in texture."""
    light, green, blue, texture = np.moveaxis(np.abs(first - second), -1, 0)
    return np.stack([light, green + blue, texture], axis=-1)
