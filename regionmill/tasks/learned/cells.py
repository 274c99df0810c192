"""What the image network predicts in each cell of 8 by 8 pixels.

A cell describes two regions that lie in it, in two layers: a whole, and a part of one. Each has
a box, two scores, and the weights that make its mask from the image's prototypes.
"""

from typing import NamedTuple

import numpy as np

STRIDE = 8
LAYERS = 2
PROTOTYPES = 32

# A layer's channels, as the network gives them.
SIDES = slice(0, 4)  # the log distances to the box's left, top, right and bottom
SCORES = slice(4, 6)  # the logits of its quality as an object, and as a region of any kind
MASK = slice(6, 7 + PROTOTYPES)  # a weight for each prototype, and a bias
CELL_WIDTH = MASK.stop


class Cells(NamedTuple):
    """Decoded predictions. Each array is float32 and begins with (rows, cols, LAYERS)."""

    centres: np.ndarray  # (..., 2): x and y of the box, in the image's pixels
    sizes: np.ndarray  # (..., 2): its width and height
    scores: np.ndarray  # (..., 2): from 0 to 1, as an object and as any region
    mask_weights: np.ndarray  # (..., PROTOTYPES + 1)

    @classmethod
    def decode(cls, outputs: np.ndarray, size: tuple[int, int]) -> "Cells":
        """Decode (rows, cols, LAYERS * CELL_WIDTH) outputs that span an image of `size` (h, w)."""
        rows, cols = outputs.shape[:2]
        outputs = outputs.reshape(rows, cols, LAYERS, CELL_WIDTH)
        # In cells, each side lies exp(output) - 0.5 from the cell's centre.
        left, top, right, bottom = np.exp(np.moveaxis(outputs[..., SIDES], 3, 0).clip(-4, 5))
        x = np.arange(cols, dtype=np.float32)[None, :, None] + 0.5 + (right - left) / 2
        y = np.arange(rows, dtype=np.float32)[:, None, None] + 0.5 + (bottom - top) / 2
        width = np.maximum(left + right - 1, 0.25)
        height = np.maximum(top + bottom - 1, 0.25)
        cell_height, cell_width = size[0] / rows, size[1] / cols
        return cls(
            centres=np.stack([x * cell_width, y * cell_height], axis=3),
            sizes=np.stack([width * cell_width, height * cell_height], axis=3),
            scores=1 / (1 + np.exp(-outputs[..., SCORES].clip(-50, 50))),
            mask_weights=outputs[..., MASK],
        )
