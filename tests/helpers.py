"""Generated inputs, and a method that costs nothing."""

import numpy as np

from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.settings import Settings
from regionmill.storage.images import load


def scene(seed=0, size=(96, 128)):
    """A noisy picture of a disc and a box, and its instance map (0 ground, 1 disc, 2 box)."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[0 : 1 : size[0] * 1j, 0 : 1 : size[1] * 1j]
    dy, dx = rng.uniform(-0.05, 0.05, 2)
    instances = np.zeros(size, np.uint8)
    instances[np.hypot(y - 0.4 - dy, x - 0.3 - dx) < 0.2] = 1
    instances[(abs(y - 0.6 + dy) < 0.2) & (abs(x - 0.75 + dx) < 0.12)] = 2
    colours = np.array([[70, 130, 70], [220, 50, 40], [40, 60, 210]])
    pixels = colours[instances] + rng.normal(0, 6, (*size, 3))
    return pixels.clip(0, 255).astype(np.uint8), instances


def random_proposals(seed=0, size=(37, 53), cells=(11, 17), superpixels=21, count=30):
    """Random sets of scattered superpixels, none of them empty."""
    rng = np.random.default_rng(seed)
    superpixels = min(superpixels, cells[0] * cells[1])
    labels = rng.permutation(np.arange(cells[0] * cells[1]) % superpixels).reshape(cells)
    members = rng.random((count, superpixels)) < rng.random((count, 1))
    members[np.arange(count), rng.integers(superpixels, size=count)] = True
    scores = 1 / np.arange(1, count + 1)
    return Proposals(LabelMap.stretched(labels, size), pack(members), scores, rng.random(count))


class GridProposer:
    """Stands in for a Proposer: the cells of a 4x4 grid, brightest first."""

    def __init__(self, **settings):
        self.settings = Settings.of(**settings)
        self.fingerprint = {"algorithm": 0, "model": "grid"}

    def decode(self, image):
        return load(image, self.settings.orientation)

    def __call__(self, pixels, stage=lambda function: function, size=None):
        return stage(grid_cells)(pixels, self.settings)


def grid_cells(pixels, settings):
    rows, cols = (min(4, side) for side in pixels.shape[:2])
    label_map = LabelMap.stretched(np.arange(rows * cols).reshape(rows, cols), pixels.shape[:2])
    corners = pixels[np.ix_(label_map.y_edges[:-1], label_map.x_edges[:-1])]
    order = np.argsort(-corners.sum(axis=2, dtype=int).ravel(), kind="stable")
    scores = 1 / np.arange(1, len(order) + 1)
    proposals = Proposals(label_map, pack(np.eye(len(order), dtype=bool)[order]), scores, scores)
    return proposals.filter(top_k=settings.top_k, **settings.filters)
