"""Compact superpixels at several scales as medial discs, and the features of neighbouring ones."""

from dataclasses import dataclass

import cv2
import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import adjacency, histograms, pool
from regionmill.tasks.moments import ellipses, position_moments
from regionmill.tasks.multicue.appearance import Histograms, normalised
from regionmill.tasks.multicue.contours import Contours
from regionmill.tasks.multicue.layer import MIN_SIZE, Layer
from regionmill.tasks.superpixels import slic

SCALES = (25, 50, 100, 200, 400)  # discs an image
STRIDE = 3  # discs are large, so on a full-sized image they are found on every third pixel
COMPACTNESS = 20
ALONG, ACROSS = 3, 4  # bins of the edge histogram, from the ellipse's centre outwards
EXTENT = 1.6  # of the histogram, in half-axes


@dataclass(frozen=True)
class Discs:
    """One scale. Lengths are in working pixels.

    centres: (d, 2) x, y. radii: (d,). cover: (n, d), the share of each superpixel in each disc.
    links: (k, 2) touching discs. features: a row for each link.
    """

    centres: np.ndarray
    radii: np.ndarray
    cover: np.ndarray
    links: np.ndarray
    features: np.ndarray


def discs(layer: Layer, looks: Histograms, contours: Contours) -> list[Discs]:
    stride = int(np.clip(round(layer.labels.size**0.5 / 150), 1, min(STRIDE, *layer.labels.shape)))
    sample = np.s_[..., stride // 2 :: stride, stride // 2 :: stride]
    lab, fine = (np.ascontiguousarray(plane[sample]) for plane in (layer.smooth, layer.labels))
    scales = []
    for count in SCALES:
        size = max(MIN_SIZE, (fine.size / count) ** 0.5)
        labels = slic(lab, size, COMPACTNESS)
        graph, _ = adjacency(labels)
        sums = position_moments(labels, len(graph)) * [1, stride, stride, *[stride**2] * 3]
        shared = histograms(fine, labels, len(layer.graph), len(graph))
        unions = ellipses(sums[graph.edges].sum(axis=1))
        features = np.column_stack(
            [
                _edges_in_frame(contours.strength, unions, size * stride),
                _pooled(looks, shared).similarities(graph.edges),
                unions[:, 3] / unions[:, 2],
                graph.lengths / size,
            ]
        )
        centres, radii = sums[:, 1:3] / sums[:, :1], stride * np.sqrt(graph.areas / np.pi)
        scales.append(Discs(centres, radii, normalised(shared), graph.edges, features))
    return scales


def _pooled(looks: Histograms, shared: np.ndarray) -> Histograms:
    """Each disc's histograms, from those of the superpixels that lie mostly in it."""
    homes, weights = shared.argmax(axis=1), shared.max(axis=1, keepdims=True)
    return Histograms(*(normalised(pool(homes, t * weights, shared.shape[1])) for t in looks))


def _edges_in_frame(strength: np.ndarray, frames: np.ndarray, disc_size: float) -> np.ndarray:
    """Histograms of contours in each ellipse's own frame, the same however its axes point.

    Of the two sides of the long axis, the weaker and the stronger count apart, since a part needs
    a contour on both.
    """
    cell = max(1, round(disc_size / 7))
    cells = cv2.boxFilter(strength, -1, (cell, cell), anchor=(0, 0), normalize=False)[
        ::cell, ::cell
    ]
    frames = frames / [cell, cell, cell, cell, 1]
    sides = _bin_edges(np.maximum(cells, 0), frames) / (cell * frames[:, 2, None, None, None])
    weaker, stronger = np.minimum(sides[:, 0], sides[:, 1]), np.maximum(sides[:, 0], sides[:, 1])
    return np.sqrt(np.hstack([weaker, stronger])).reshape(len(frames), 2 * ALONG * ACROSS)


@kernel(fastmath=True)
def _bin_edges(cells: np.ndarray, frames: np.ndarray) -> np.ndarray:
    height, width = cells.shape
    bins = np.zeros((len(frames), 2, ALONG, ACROSS), np.float32)
    for index in range(len(frames)):
        cx, cy, long, short, angle = frames[index]
        cos, sin = np.cos(angle), np.sin(angle)
        reach_x = EXTENT * (long * abs(cos) + short * abs(sin))
        reach_y = EXTENT * (long * abs(sin) + short * abs(cos))
        per_long, per_short = ALONG / (EXTENT * long), ACROSS / (EXTENT * short)
        for y in range(max(0, int(cy - reach_y)), min(height, int(cy + reach_y) + 1)):
            for x in range(max(0, int(cx - reach_x)), min(width, int(cx + reach_x) + 1)):
                dx, dy = x + 0.5 - cx, y + 0.5 - cy
                u, v = (dx * cos + dy * sin) * per_long, (dy * cos - dx * sin) * per_short
                if abs(u) < ALONG and abs(v) < ACROSS:
                    bins[index, np.uint32(v < 0), np.uint32(abs(u)), np.uint32(abs(v))] += cells[
                        y, x
                    ]
    return bins
