"""Bring the regions of many windows onto one map of superpixels."""

from typing import NamedTuple

import numpy as np

from regionmill.jit import kernel, trailing_zeros
from regionmill.regions.bits import as_words, sums
from regionmill.tasks.learned.scoring import Scored
from regionmill.tasks.learned.tiling import Window


class Searched(NamedTuple):
    """A window, and the regions found in it, over its own superpixels."""

    window: Window
    regions: Scored


def stitched(finest: list[Searched]) -> np.ndarray:
    """Join the superpixels in the cores of the finest windows into one int32 map."""
    labels = np.empty(finest[0].window.level, np.int32)
    count = 0
    for window, regions in finest:
        core = regions.labels[window.rows.core_in_window, window.cols.core_in_window]
        present = np.bincount(core.ravel()) > 0
        numbers = (count + np.cumsum(present) - 1).astype(np.int32)
        labels[window.rows.core, window.cols.core] = numbers[core]
        count += int(present.sum())
    return labels


def joined(found: list[Searched], labels: np.ndarray) -> Scored:
    """Redraw all windows' regions over `labels`, whose finer outlines they take on.

    The result's bits may take hundreds of megabytes, so they are written once, and last.
    """
    areas = np.bincount(labels.ravel()).astype(np.float32)
    overlays = [Overlay.of(searched, labels, areas) for searched in found]

    def region_sums(per_label: np.ndarray) -> np.ndarray:
        return np.concatenate([overlay.region_sums(per_label) for overlay in overlays])

    # The large regions would otherwise be crowded out by the many small ones of all windows.
    percent = 100 * region_sums(areas) / labels.size
    merits = np.concatenate([regions.merits for _, regions in found])
    merits *= (np.clip(percent, 1, 4) / 4) ** 0.3

    # Of several copies, the one that was judged best stays. To tell copies, each label gets a
    # random 64-bit number, and two regions are the same if their numbers add up to the same.
    hashes = region_sums(np.random.default_rng(0).integers(2**64, size=len(areas), dtype=np.uint64))
    best_first = np.argsort(-merits, kind="stable")
    best_first = best_first[percent[best_first] > 0]
    _, first_copies = np.unique(hashes[best_first], return_index=True)
    kept = best_first[np.sort(first_copies)]

    rows = np.full(len(merits), -1)
    rows[kept] = np.arange(len(kept))
    bits = np.zeros((len(kept), (len(areas) + 7) // 8), np.uint8)
    for overlay in overlays:
        own_rows, rows = np.split(rows, [len(overlay.bits)])
        _redraw(as_words(overlay.bits), overlay.labels, overlay.starts, own_rows, bits)

    predicted_iou = np.concatenate([regions.predicted_iou for _, regions in found])
    objectness = np.concatenate([regions.objectness for _, regions in found])
    return Scored(labels, areas, bits, merits[kept], predicted_iou[kept], objectness[kept])


class Overlay(NamedTuple):
    """A window's regions, and the labels of the joint map that each of its superpixels holds."""

    bits: np.ndarray  # over the window's own superpixels
    labels: np.ndarray  # superpixel i holds `labels[starts[i]:starts[i + 1]]`
    starts: np.ndarray

    @classmethod
    def of(cls, searched: Searched, labels: np.ndarray, areas: np.ndarray) -> "Overlay":
        window, regions = searched
        rows = window.rows.places(labels.shape[0], window.level[0])
        cols = window.cols.places(labels.shape[1], window.level[1])
        hosts = _hosts(labels, areas, regions.labels, rows, cols)
        held = np.flatnonzero(hosts >= 0)
        held = held[np.argsort(hosts[held], kind="stable")]
        starts = np.searchsorted(hosts[held], np.arange(len(regions.areas) + 1))
        return cls(regions.bits, held, starts)

    def region_sums(self, per_label: np.ndarray) -> np.ndarray:
        """Add up a value of each label of the joint map over each region."""
        running = np.insert(np.cumsum(per_label[self.labels]), 0, 0)
        return sums(self.bits, np.diff(running[self.starts]))


@kernel
def _hosts(
    labels: np.ndarray, areas: np.ndarray, own: np.ndarray, rows: np.ndarray, cols: np.ndarray
) -> np.ndarray:
    """Return each label's host: the window's superpixel that holds most of it, or -1 for none.

    `own` is the window's label map. `rows` and `cols` say where in it each row and column of
    `labels` lies. This is Boyer and Moore's majority vote, which needs no table of all pairs.
    """
    hosts = np.full(len(areas), -1, np.int32)
    leads, inside = np.zeros(len(areas), np.int32), np.zeros(len(areas), np.int32)
    left, right = np.searchsorted(cols, 0), np.searchsorted(cols, own.shape[1])
    for y in range(np.searchsorted(rows, 0), np.searchsorted(rows, own.shape[0])):
        line, own_line, x = labels[y], own[rows[y]], left
        while x < right:
            label, host, start = line[x], own_line[cols[x]], x
            while x < right and line[x] == label and own_line[cols[x]] == host:
                x += 1
            inside[label] += x - start
            leads[label] += x - start if hosts[label] == host else start - x
            if leads[label] < 0:
                hosts[label], leads[label] = host, -leads[label]
    hosts[2 * inside < areas] = -1
    return hosts


@kernel
def _redraw(
    words: np.ndarray, labels: np.ndarray, starts: np.ndarray, rows: np.ndarray, bits: np.ndarray
) -> None:
    """Write each region of an `Overlay` into its row of `bits`, unless that row is -1."""
    for region in np.flatnonzero(rows >= 0):
        out = bits[rows[region]]
        for column in range(words.shape[1]):
            word = words[region, column]
            while word:
                member = 64 * column + np.int64(trailing_zeros(word))
                word &= word - np.uint64(1)
                for label in labels[starts[member] : starts[member + 1]]:
                    out[label >> 3] |= 1 << (label & 7)
