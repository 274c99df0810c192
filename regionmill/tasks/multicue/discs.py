"""Compact superpixels at several scales as medial discs, and the features of neighbouring ones."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse import csr_array

from regionmill.jit import kernel
from regionmill.tasks.adjacency import Adjacency, Cracks, adjacency, pool
from regionmill.tasks.moments import ellipses, position_moments
from regionmill.tasks.multicue.appearance import Histograms, normalised
from regionmill.tasks.multicue.contours import Contours
from regionmill.tasks.multicue.flanks import colour_and_texture, flank_features
from regionmill.tasks.multicue.layer import MIN_SIZE, SUPERPIXELS, Layer, new_numbers
from regionmill.tasks.superpixels import slic

SCALES = (12, 25, 50, 100, 200, 400, SUPERPIXELS)  # discs an image; the last are the layer's own
GRID_SIDE = 150  # discs are large, so they are found on a grid of about this many pixels squared
COMPACTNESS = 20
ALONG, ACROSS = 3, 4  # bins of the contour histogram, from the ellipse's centre outwards
EXTENT = 1.6  # of the histogram, in half-axes


@dataclass(frozen=True)
class Discs:
    """One scale. Lengths are in working pixels.

    centres: (d, 2) x, y. radii: (d,). cover: (n, d), the share of each superpixel in each disc.
    links: (k, 2) touching discs. features: a row for each link.
    """

    centres: np.ndarray
    radii: np.ndarray
    cover: csr_array
    links: np.ndarray
    features: np.ndarray


def discs(layer: Layer, histograms: Histograms, contours: Contours) -> list[Discs]:
    """Find and describe the discs at each of `SCALES`, on a grid of every `stride`-th pixel."""
    stride = int(np.clip(round(layer.labels.size**0.5 / GRID_SIDE), 1, min(layer.labels.shape)))
    grid = np.s_[..., stride // 2 :: stride, stride // 2 :: stride]
    lab, superpixels = np.ascontiguousarray(layer.smooth[grid]), layer.labels[grid]
    finest = new_numbers(superpixels, len(layer.graph))[superpixels]  # the grid may miss some
    picture = colour_and_texture(layer.smooth[grid], layer.gradients[grid])
    nearby_contours = cv2.dilate(contours.strength, np.ones((2 * stride + 1,) * 2, np.uint8))[grid]
    scales = []
    for count in SCALES:
        size = max(MIN_SIZE, (superpixels.size / count) ** 0.5)
        labels = finest if count == SUPERPIXELS else slic(lab, size, COMPACTNESS)
        graph, cracks = adjacency(labels)
        moments = position_moments(labels, len(graph))
        unions = ellipses(moments[graph.edges].sum(axis=1))  # around each pair of touching discs
        _, _, long, short, _ = unions.T
        frames = unions * [stride, stride, stride, stride, 1]  # the same, in the image's pixels
        shared = _shared_pixels(superpixels, labels, (len(layer.graph), len(graph)))
        pooled = Histograms(*(normalised(shared.T @ table) for table in histograms))
        features = [
            _contours_in_frame(contours.strength, frames, size * stride),
            pooled.similarities(graph.edges),
            short / long,
            graph.lengths / size,
            flank_features(picture, unions, size),
            _contours_on_outline(nearby_contours, graph, cracks),
            np.full(len(unions), np.log(count)),
            short / size,
        ]
        centres = stride * moments[:, 1:3] / moments[:, :1]
        radii = stride * np.sqrt(graph.areas / np.pi)
        cover = csr_array(shared / np.maximum(shared.sum(axis=1), 1)[:, None])
        scales.append(Discs(centres, radii, cover, graph.edges, np.column_stack(features)))
    return scales


def _shared_pixels(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """Count the pixels that each label of one map shares with each label of another."""
    return csr_array((np.ones(first.size, np.float32), (first.ravel(), second.ravel())), shape)


def _contours_on_outline(strength: np.ndarray, graph: Adjacency, cracks: Cracks) -> np.ndarray:
    """Return (k, 3): the contours between two discs, and around the rest of either, least first."""
    at_cracks = strength.ravel()[cracks.pixels].max(axis=1)
    between = np.column_stack([pool(cracks.edges, at_cracks, len(graph.edges)), graph.lengths])
    around = pool(graph.edges.ravel(), between.repeat(2, axis=0), len(graph))
    rest = np.maximum(around[graph.edges] - between[:, None], 0)
    rest_means = np.sort(rest[..., 0] / (rest[..., 1] + 1))
    return np.sqrt(np.column_stack([between[:, 0] / graph.lengths, rest_means]))


def _contours_in_frame(strength: np.ndarray, frames: np.ndarray, disc_size: float) -> np.ndarray:
    """Bin the contours in each ellipse's own frame, whichever way its axes point.

    Of the two sides of the long axis, the weaker and the stronger count apart, since a part needs
    a contour on both.
    """
    cell = max(1, round(disc_size / 7))
    sums = cv2.boxFilter(strength, -1, (cell, cell), anchor=(0, 0), normalize=False)
    cells = np.maximum(sums[::cell, ::cell], 0)
    frames = frames / [cell, cell, cell, cell, 1]
    _, _, long, _, _ = frames.T
    sides = _bin_contours(cells, frames) / (cell * long[:, None, None, None])
    weaker, stronger = np.minimum(sides[:, 0], sides[:, 1]), np.maximum(sides[:, 0], sides[:, 1])
    return np.sqrt(np.hstack([weaker, stronger])).reshape(len(frames), 2 * ALONG * ACROSS)


@kernel(fastmath=True)
def _bin_contours(cells: np.ndarray, frames: np.ndarray) -> np.ndarray:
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
                    side, along, across = np.uint32(v < 0), np.uint32(abs(u)), np.uint32(abs(v))
                    bins[index, side, along, across] += cells[y, x]
    return bins
