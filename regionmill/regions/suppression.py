"""Non-maximum suppression: drop each region that overlaps a better one too much."""

import numpy as np

from regionmill.jit import kernel, trailing_zeros
from regionmill.regions.bits import as_words, sums


def suppress_boxes(boxes: np.ndarray, box_iou: float, limit: int) -> np.ndarray:
    """Return the indices of the first `limit` of `boxes` (n, 4) that survive."""
    no_words, no_areas = np.zeros((0, 0), np.uint64), np.zeros(0, np.int64)
    return _suppress(boxes.astype(np.int64), no_words, no_areas, no_areas, 1.0, box_iou, limit)


def suppress_masks(
    boxes: np.ndarray,
    bits: np.ndarray,
    superpixel_areas: np.ndarray,
    mask_iou: float,
    box_iou: float,
    limit: int,
) -> np.ndarray:
    """Return the indices of the first `limit` regions whose mask and box both survive."""
    areas = sums(bits, superpixel_areas)
    boxes = boxes.astype(np.int64)
    return _suppress(boxes, as_words(bits), areas, superpixel_areas, mask_iou, box_iou, limit)


@kernel
def _suppress(
    boxes: np.ndarray,
    words: np.ndarray,
    areas: np.ndarray,
    weights: np.ndarray,
    mask_iou: float,
    box_iou: float,
    limit: int,
) -> np.ndarray:
    """Keep each region in turn unless a kept one overlaps it. An IoU of 1 turns a test off."""
    box_areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    kept = np.empty(len(boxes), np.int64)
    count = 0
    for new in range(len(boxes)):
        if count == limit:
            break
        for old in kept[:count]:
            width = min(boxes[new, 2], boxes[old, 2]) - max(boxes[new, 0], boxes[old, 0])
            height = min(boxes[new, 3], boxes[old, 3]) - max(boxes[new, 1], boxes[old, 1])
            if width <= 0 or height <= 0:
                continue
            shared = width * height
            if shared / (box_areas[new] + box_areas[old] - shared) > box_iou:
                break
            if mask_iou >= 1:
                continue
            # The masks are compared only if their areas and boxes allow so high an IoU.
            both = areas[new] + areas[old]
            at_most = min(shared, areas[new], areas[old])
            if at_most / (both - at_most) > mask_iou:
                shared = _shared_area(words[new], words[old], weights)
                if shared / (both - shared) > mask_iou:
                    break
        else:
            kept[count] = new
            count += 1
    return kept[:count]


@kernel
def _shared_area(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> int:
    area = 0
    for column in range(len(first)):
        word = first[column] & second[column]
        while word:
            area += weights[np.uint64(column * 64) + trailing_zeros(word)]
            word &= word - np.uint64(1)
    return area
