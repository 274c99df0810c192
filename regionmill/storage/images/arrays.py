"""Turn arrays and tensors of any type and layout into 8-bit RGB."""

from typing import Any

import numpy as np

from regionmill.storage.images.formats import BadImage, check_size
from regionmill.storage.images.levels import to_eight_bits


def as_array(image: Any) -> np.ndarray:
    """Return an array, a tensor or nested lists as an array with any channels on its last axis."""
    if hasattr(image, "detach"):  # a PyTorch tensor, which may have gradients or lie on a GPU
        image = image.detach().cpu()
        if "bfloat" in str(image.dtype):  # NumPy lacks this type
            image = image.float()
    try:
        array = np.asarray(image)
    except ValueError as error:
        raise BadImage(f"not an array of one shape: {error}") from None
    has_channels_first = array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4
    return np.moveaxis(array, 0, -1) if has_channels_first else array


def to_rgb(array: np.ndarray) -> np.ndarray:
    """Return uint8 (H, W, 3) for (H, W), or for (H, W, C) with grey or RGB and perhaps alpha."""
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4 or array.dtype.kind not in "buif":
        raise BadImage(
            "an image is a path, a file or its bytes, a PIL image, or an array of numbers shaped "
            f"(H, W), (H, W, 3) or (3, H, W), not {array.dtype} of shape {array.shape}"
        )
    height, width, channels = array.shape
    check_size(height, width)
    if channels < 3:
        return np.repeat(to_eight_bits(array[:, :, :1]), 3, axis=2)
    return np.ascontiguousarray(to_eight_bits(array[:, :, :3]))
