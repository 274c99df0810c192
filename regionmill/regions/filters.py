"""Which proposals to keep: limits on size and predicted IoU, and suppression of near copies."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from regionmill.errors import RegionmillError
from regionmill.jit import kernel
from regionmill.regions.bits import as_words

if TYPE_CHECKING:
    from regionmill.regions.proposals import Proposals


@dataclass(frozen=True)
class Filters:
    """Limits are inclusive, and None means no limit.

    min_area, max_area: of the mask, in pixels; a value under 1 (and a `max_area` of 1) is a share
        of the image.
    min_side: of the box, in pixels.
    min_predicted_iou: for methods that predict one.
    mask_nms, box_nms: drop a proposal whose IoU with a better, kept one is above this.
    """

    min_area: float | None = None
    max_area: float | None = None
    min_side: float | None = None
    min_predicted_iou: float | None = None
    mask_nms: float | None = None
    box_nms: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            top = 1 if field.name in ("min_predicted_iou", "mask_nms", "box_nms") else math.inf
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= top):
                allowed = "from 0 to 1" if top == 1 else "of 0 or more"
                raise RegionmillError(f"{field.name} must be a number {allowed}, not {value!r}")
        least, most = self.min_area, self.max_area
        if least is not None and most is not None and least > most and (least < 1 or most > 1):
            raise RegionmillError(f"min_area {least} is above max_area {most}")

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def keep(self, proposals: "Proposals", top_k: int | None = None) -> np.ndarray:
        """The indices of the first `top_k` proposals that pass."""
        passed = np.flatnonzero(self._within_limits(proposals))
        if self.mask_nms is None and self.box_nms is None:
            return passed[:top_k]
        rest = proposals[passed]
        if self.mask_nms is None:  # boxes alone: leave a stored image's masks unread
            words, areas = np.zeros((0, 0), np.uint64), np.zeros(0, np.int64)
            weights = areas
        else:
            words, areas, weights = as_words(rest.bits), rest.areas, rest.label_map.areas
        mask_iou, box_iou = (1.0 if t is None else float(t) for t in (self.mask_nms, self.box_nms))
        boxes, limit = rest.boxes.astype(np.int64), len(rest) if top_k is None else top_k
        return passed[_suppress(boxes, words, areas, weights, mask_iou, box_iou, limit)]

    def _within_limits(self, proposals: "Proposals") -> np.ndarray:
        passed = np.ones(len(proposals), bool)
        whole = math.prod(proposals.size)
        if self.min_area is not None:
            passed &= proposals.areas >= self.min_area * (whole if self.min_area < 1 else 1)
        if self.max_area is not None:
            passed &= proposals.areas <= self.max_area * (whole if self.max_area <= 1 else 1)
        if self.min_side is not None:
            sides = proposals.boxes[:, 2:] - proposals.boxes[:, :2]
            passed &= sides.min(axis=1) >= self.min_side
        if self.min_predicted_iou is not None:
            if np.isnan(proposals.predicted_iou).any():
                raise RegionmillError("min_predicted_iou: these proposals' method predicts no IoU")
            passed &= proposals.predicted_iou >= self.min_predicted_iou
        return passed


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
