"""Pictures in which a mask that has moved shows at once."""

import numpy as np
from PIL import Image

COUNT = 23


def chequered(seed, size):
    """A picture whose 16 colours fill the cells that GridProposer proposes."""
    colours = np.random.default_rng(seed).permutation(16).reshape(4, 4) * 16
    rows, cols = (np.diff(np.arange(5) * side // 4) for side in size)
    red = colours.repeat(rows, 0).repeat(cols, 1)
    return np.dstack([red, 255 - red, np.full(size, seed)]).astype(np.uint8)


def write_tree(root):
    for index in range(COUNT):
        path = root / ["cat", "dog", "owl"][index // 8] / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(chequered(index, (80 + index, 120 - index))).save(path)
    return root


def assert_aligned(image, boxes, masks):
    """Each mask lies on one colour, give or take blur at its rim, and its box is tight."""
    assert len(boxes) == len(masks) > 0
    for box, mask in zip(boxes, masks, strict=True):
        rows, cols = np.nonzero(mask)
        x0, y0, x1, y1 = cols.min(), rows.min(), cols.max() + 1, rows.max() + 1
        assert box.tolist() == [x0, y0, x1, y1]
        inner = image[y0 + 2 : max(y1 - 2, 0), x0 + 2 : max(x1 - 2, 0), 0]
        assert len(np.unique(inner)) <= 1
