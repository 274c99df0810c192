"""Appearance (equation 2): selective search's colour and texture histograms, intersected."""

from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import Adjacency
from regionmill.tasks.multicue.layer import Layer

COLOUR_BINS = 25  # for each channel
TEXTURE_BINS = 10  # for each channel and each of eight directions


class Histograms(NamedTuple):
    """Rows that sum to 1: colour (n, 75) and texture (n, 240)."""

    colour: np.ndarray
    texture: np.ndarray

    def similarities(self, pairs: np.ndarray) -> np.ndarray:
        """Return (pairs, 2): the intersections of colour and of texture, from 0 to 1."""
        return np.stack([_intersections(table, pairs) for table in self], axis=1)


def appearance(layer: Layer) -> Histograms:
    colour, texture = _count(layer.lab, layer.gradients, layer.labels, len(layer.graph))
    return Histograms(normalised(colour), normalised(texture))


def rim_features(graph: Adjacency, histograms: Histograms) -> np.ndarray:
    """Return (n, 12): how much each superpixel resembles those along the image's border.

    For colour and for texture: its similarity to each side, least first, and to the whole rim, and
    the rim's `log_ratios`.
    """
    rim_lengths = graph.border.sum(axis=1)
    columns = []
    for table in histograms:
        references = normalised(np.vstack([graph.border.T, rim_lengths]) @ table)
        similarities = np.minimum(table[:, None], references).sum(axis=2)
        to_sides, to_rim = similarities[:, :-1], similarities[:, -1]
        columns += [np.sort(to_sides), to_rim, log_ratios(table, rim_lengths, graph.areas)]
    return np.column_stack(columns)


def log_ratios(table: np.ndarray, weights: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return (n,): how much likelier each histogram's values are in a sample than in the image.

    The sample is the rows of `table` (n, bins) in proportion to `weights`, and the image is the
    same rows in proportion to `areas`. The result is a mean log-likelihood ratio.
    """
    sample, image = normalised(np.vstack([weights, areas]) @ table) + np.float32(1e-3)
    return table @ np.log(sample / image)


def normalised(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), np.float32(1e-9))


@kernel(fastmath=True)
def _count(
    lab: np.ndarray, gradients: np.ndarray, labels: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    colour = np.zeros((count, 3 * COLOUR_BINS), np.float32)
    texture = np.zeros((count, 3 * 8 * TEXTURE_BINS), np.float32)
    height, width = labels.shape
    # One row's bins are found first, in a loop that vectorises, and are counted afterwards.
    bins = np.empty((5, width), np.uint32)  # of the slopes along four axes, and of the colour
    diagonal = np.float32(0.5**0.5)
    for y in range(height):
        for channel in range(3):
            # L runs from 0 to 100. Nearly all of a and b lies within 50 of 0, and varies less.
            shift, gain = np.float32(50 if channel else 0), np.float32(40 if channel else 16)
            for x in range(width):
                level = int((lab[channel, y, x] + shift) * np.float32(COLOUR_BINS / 100))
                bins[4, x] = channel * COLOUR_BINS + min(max(level, 0), COLOUR_BINS - 1)
                dx, dy = gradients[0, channel, y, x], gradients[1, channel, y, x]
                first = channel * 8
                bins[0, x] = _slope_bin(dx * gain, first)
                bins[1, x] = _slope_bin(dy * gain, first + 2)
                bins[2, x] = _slope_bin((dx + dy) * diagonal * gain, first + 4)
                bins[3, x] = _slope_bin((dx - dy) * diagonal * gain, first + 6)
            for x in range(y & 1, width, 2):  # a chequerboard is sample enough
                label = np.uint32(labels[y, x])
                colour[label, bins[4, x]] += np.float32(1)
                for axis in range(4):
                    texture[label, bins[axis, x]] += np.float32(1)
    return colour, texture


@kernel(inline="always")
def _slope_bin(slope: np.float32, direction: int) -> int:
    """Return a slope's bin. A negative slope counts for the opposite direction, the next one."""
    level = min(int(np.sqrt(abs(slope))), TEXTURE_BINS - 1)
    return (direction + int(slope < 0)) * TEXTURE_BINS + level


@kernel(fastmath=True)
def _intersections(table: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    shared = np.empty(len(pairs), np.float32)
    for index in range(len(pairs)):
        first, second = table[pairs[index, 0]], table[pairs[index, 1]]
        total = np.float32(0)
        for column in range(len(first)):
            total += min(first[column], second[column])
        shared[index] = total
    return shared
