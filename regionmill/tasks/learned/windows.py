"""Search a large image window by window, and bring all regions onto one map of superpixels."""

from collections.abc import Callable

import cv2
import numpy as np

from regionmill.jit import kernel, trailing_zeros
from regionmill.methods import DEFAULT_RESOLUTION
from regionmill.regions.bits import as_words, bounds, distinct, sums
from regionmill.regions.labelmap import LabelMap
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.scoring import Scored
from regionmill.tasks.learned.tiling import WHOLE_UP_TO, Window, levels, scale_over_default
from regionmill.tasks.recipe import WORKING_PIXELS, Model

Search = Callable[[np.ndarray, Model, Budget, float], Scored]

MAX_LABELS = 65_535  # a label map is uint16
KEPT_OF_WINDOW, KEPT_OF_WHOLE = 500, 1000


def search_windows(image: np.ndarray, model: Model, search: Search) -> Scored:
    """Apply `search` to each window of an RGB uint8 (h, w, 3) image, and join the results."""
    size = image.shape[0], image.shape[1]
    if (scale := scale_over_default(size)) <= WHOLE_UP_TO:
        return search(image, model, Budget.of(model, round(scale * DEFAULT_RESOLUTION)), 1)

    found: list[tuple[Window, Scored]] = []
    pyramid = levels(size)
    for windows in pyramid:
        image = cv2.resize(image, windows[0].level[::-1], interpolation=cv2.INTER_AREA)
        limit = KEPT_OF_WHOLE if windows is pyramid[-1] else KEPT_OF_WINDOW
        for window in windows:
            budget, coverage = (
                _budget(model, window, len(windows)),
                window.area / image[..., 0].size,
            )
            scored = search(window.crop(image), model, budget, coverage)
            found.append((window, _best_owned(window, scored, limit)))

    labels = _stitched(found[: len(pyramid[0])])
    areas = np.bincount(labels.ravel()).astype(np.float32)
    bits = np.concatenate([_snapped(window, scored, labels, areas) for window, scored in found])
    estimates = zip(*(scored[3:] for _, scored in found), strict=True)
    joined = Scored(labels, areas, bits, *map(np.concatenate, estimates))
    # The large regions would otherwise be crowded out by the many small ones of all windows.
    percent = 100 * sums(bits, areas) / labels.size
    joined = joined._replace(merits=joined.merits * (np.clip(percent, 1, 4) / 4) ** 0.3)
    # Of several copies, the one that was judged best stays.
    best_first = np.argsort(-joined.merits, kind="stable")
    return joined.subset(best_first[distinct(bits[best_first])])


def _budget(model: Model, window: Window, windows: int) -> Budget:
    """Spend on a window in proportion to its size, with room in the map for all its level."""
    scale = np.clip((window.area / WORKING_PIXELS) ** 0.5, 0.5, 1) if windows > 1 else 1
    budget = Budget.of(model, round(scale * DEFAULT_RESOLUTION))
    return budget._replace(superpixels=min(budget.superpixels, MAX_LABELS // windows))


def _best_owned(window: Window, scored: Scored, limit: int) -> Scored:
    label_map = LabelMap.stretched(scored.labels, scored.labels.shape)
    owned = scored.subset(window.owns(bounds(scored.bits, label_map.boxes)))
    order, _ = owned.order(limit)
    return owned.subset(order)


def _stitched(finest: list[tuple[Window, Scored]]) -> np.ndarray:
    """Join the superpixels in the cores of the finest windows into one int32 map."""
    labels, count = np.empty(finest[0][0].level, np.int32), 0
    for (_, rows, cols), scored in finest:
        core = scored.labels[
            rows.core_start - rows.start : rows.core_stop - rows.start,
            cols.core_start - cols.start : cols.core_stop - cols.start,
        ]
        present = np.bincount(core.ravel()) > 0
        numbers = (count + np.cumsum(present) - 1).astype(np.int32)
        labels[rows.core_start : rows.core_stop, cols.core_start : cols.core_stop] = numbers[core]
        count += int(present.sum())
    return labels


def _snapped(window: Window, scored: Scored, labels: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return a window's regions as bits over `labels`, whose finer outlines they take on."""
    # For each row and column of `labels`: that of the window, or one outside its range.
    rows, cols = (
        (2 * np.arange(full) + 1) * side // (2 * full) - span.start
        for full, side, span in zip(labels.shape, window.level, window[1:], strict=True)
    )
    hosts = _hosts(labels, areas, scored.labels, rows, cols)
    guests = np.argsort(hosts, kind="stable")
    starts = np.searchsorted(hosts[guests], np.arange(len(scored.areas) + 1))
    return _spread(as_words(scored.bits), starts, guests)


@kernel
def _hosts(
    labels: np.ndarray, areas: np.ndarray, own: np.ndarray, rows: np.ndarray, cols: np.ndarray
) -> np.ndarray:
    """Return the superpixel of `own` that holds most of each label, or -1 if it lies outside.

    This is Boyer and Moore's majority vote, which needs no table of all pairs.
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
def _spread(words: np.ndarray, starts: np.ndarray, guests: np.ndarray) -> np.ndarray:
    """Replace each member i of each set by the labels `guests[starts[i]:starts[i + 1]]`."""
    bits = np.zeros((len(words), (len(guests) + 7) // 8), np.uint8)
    for row in range(len(words)):
        for column in range(words.shape[1]):
            word = words[row, column]
            while word:
                member = 64 * column + np.int64(trailing_zeros(word))
                word &= word - np.uint64(1)
                for label in guests[starts[member] : starts[member + 1]]:
                    bits[row, label >> 3] |= 1 << (label & 7)
    return bits
