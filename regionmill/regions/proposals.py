"""An image's ranked regions."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.keywords import with_keywords
from regionmill.regions import bits as bitsets
from regionmill.regions import raster
from regionmill.regions.filters import FilterKeywords, Filters
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.objects import pick_objects
from regionmill.regions.suppression import suppress_boxes, suppress_masks

Shapes = tuple[LabelMap, np.ndarray]


class Proposals:
    """Regions of one image, best first. Each is a set of superpixels; pixels are made on demand.

    size: the image's (H, W).
    boxes: int32 (n, 4), x0, y0, x1, y1, half-open, tight on the masks.
    scores: float32 (n,), strictly falling. They give the order within one image.
    predicted_iou: float32 (n,), the IoU expected with a real region; NaN for `gls`.
    objectness: float32 (n,), the confidence that it is a whole object; NaN where not estimated.
    """

    _load: Callable[[], Shapes]

    def __init__(
        self,
        label_map: LabelMap,
        bits: np.ndarray,
        scores: np.ndarray,
        predicted_iou: np.ndarray | None = None,
        objectness: np.ndarray | None = None,
    ) -> None:
        self.size = label_map.size
        self.scores = np.asarray(scores, np.float32)
        self.predicted_iou = _or_unknown(predicted_iou, len(scores))
        self.objectness = _or_unknown(objectness, len(scores))
        self._shapes = label_map, np.ascontiguousarray(bits)

    @classmethod
    def lazy(
        cls,
        size: tuple[int, int],
        boxes: np.ndarray,
        scores: np.ndarray,
        predicted_iou: np.ndarray,
        load: Callable[[], Shapes],
        objectness: np.ndarray | None = None,
    ) -> "Proposals":
        """Proposals whose label map and bits come from `load()` when first needed."""
        self = cls.__new__(cls)
        self.size, self.boxes, self._load = size, boxes, load
        self.scores, self.predicted_iou = scores, predicted_iou
        self.objectness = _or_unknown(objectness, len(scores))
        return self

    @cached_property
    def _shapes(self) -> Shapes:
        return self._load()

    @property
    def label_map(self) -> LabelMap:
        return self._shapes[0]

    @property
    def bits(self) -> np.ndarray:
        return self._shapes[1]

    @property
    def members(self) -> np.ndarray:
        """Bool (n, superpixels)."""
        return bitsets.unpack(self.bits, self.label_map.count)

    @cached_property
    def boxes(self) -> np.ndarray:
        return bitsets.bounds(self.bits, self.label_map.boxes)

    @cached_property
    def areas(self) -> np.ndarray:
        """Pixels in each mask, int64."""
        return bitsets.sums(self.bits, self.label_map.areas)

    def mask(self, index: int) -> np.ndarray:
        """Bool (H, W)."""
        return self.label_map.paint(bitsets.unpack(self.bits[index], self.label_map.count))

    def masks(self) -> np.ndarray:
        """Bool (n, H, W). That is a byte per pixel per proposal, so slice first."""
        return raster.masks(*self._shapes)

    def rles(self) -> list[dict[str, Any]]:
        """COCO run-length encodings, ready for `json.dump` and for pycocotools."""
        from regionmill.regions.rle import encode

        return [{"size": list(self.size), "counts": counts} for counts in encode(*self._shapes)]

    def partition(self, most: int) -> np.ndarray:
        """Split the image into at most `most` regions that follow the best proposals: (H, W)."""
        from regionmill.regions.partition import partition

        return partition(self, most)

    @with_keywords(Filters)
    def filter(self, *, top_k: int | None = None, **filters: Unpack[FilterKeywords]) -> "Proposals":
        """Keep the first `top_k` proposals that pass the filters.

        Parameters
        ----------
        top_k : int, optional
            How many to keep at most.
        **filters
            `min_area`, `objects` and the other keywords of `regionmill.Filters`.

        Returns
        -------
        Proposals
            Those that pass, best first.

        Raises
        ------
        RegionmillError
            If a filter is out of range, or needs an estimate that the method does not make.

        Examples
        --------
        >>> things = proposals.filter(objects=True, min_side=16)
        """
        if top_k is not None and top_k < 0:
            raise RegionmillError(f"top_k must not be negative, not {top_k}")
        checked = Filters.of(**filters)
        candidates = self._objects(checked.min_confidence) if checked.objects else self
        return candidates._within_limits(checked)._suppressed(checked, top_k)

    def _objects(self, min_confidence: float | None) -> "Proposals":
        confidences = self.objectness
        if np.isnan(confidences).any():
            confidences = self._required_iou("objects")
        picked = pick_objects(self.bits, self.label_map.areas, confidences, min_confidence)
        objects = self[picked]
        objects.scores = strictly_falling(confidences[picked])
        return objects

    def _within_limits(self, filters: Filters) -> "Proposals":
        passed = np.ones(len(self), bool)
        whole = math.prod(self.size)
        if filters.min_area is not None:
            passed &= self.areas >= filters.min_area * (whole if filters.min_area < 1 else 1)
        if filters.max_area is not None:
            passed &= self.areas <= filters.max_area * (whole if filters.max_area <= 1 else 1)
        if filters.min_side is not None:
            sides = self.boxes[:, 2:] - self.boxes[:, :2]
            passed &= sides.min(axis=1) >= filters.min_side
        if filters.min_predicted_iou is not None:
            passed &= self._required_iou("min_predicted_iou") >= filters.min_predicted_iou
        return self if passed.all() else self[passed]

    def _suppressed(self, filters: Filters, top_k: int | None) -> "Proposals":
        limit = len(self) if top_k is None else top_k
        box_iou = 1.0 if filters.box_nms is None else float(filters.box_nms)
        if filters.mask_nms is not None:
            mask_iou, areas = float(filters.mask_nms), self.label_map.areas
            return self[suppress_masks(self.boxes, self.bits, areas, mask_iou, box_iou, limit)]
        if filters.box_nms is not None:  # a stored image's masks stay unread
            return self[suppress_boxes(self.boxes, box_iou, limit)]
        return self[np.arange(min(limit, len(self)))]

    def _required_iou(self, needed_by: str) -> np.ndarray:
        if np.isnan(self.predicted_iou).any():
            raise RegionmillError(f"{needed_by}: these proposals' method predicts no IoU")
        return self.predicted_iou

    def turned(self, exif: int) -> "Proposals":
        """From the frame of the stored pixels to the upright one, by EXIF orientation."""
        return self if exif == 1 else self._on(self.label_map.turned(exif))

    def unturned(self, exif: int) -> "Proposals":
        """From the upright frame to that of the stored pixels."""
        return self.turned({6: 8, 8: 6}.get(exif, exif))

    def resampled(self, rows: np.ndarray, cols: np.ndarray) -> "Proposals":
        """These regions in `image[rows][:, cols]`. One that falls outside has a box of zeros."""
        return self._on(self.label_map.resampled(rows, cols))

    def _on(self, label_map: LabelMap) -> "Proposals":
        return Proposals(label_map, self.bits, self.scores, self.predicted_iou, self.objectness)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> "Proposals":
        """A subset, by slice, indices or bool array. An integer gives a subset of one."""
        if not isinstance(which, slice):
            which = np.atleast_1d(np.arange(len(self))[which])
        scores, predicted_iou = self.scores[which], self.predicted_iou[which]
        objectness = self.objectness[which]
        if "boxes" not in vars(self):
            return Proposals(self.label_map, self.bits[which], scores, predicted_iou, objectness)

        def load() -> Shapes:
            return self.label_map, np.ascontiguousarray(self.bits[which])

        return Proposals.lazy(self.size, self.boxes[which], scores, predicted_iou, load, objectness)

    def __iter__(self) -> Iterator["Proposals"]:
        return (self[index : index + 1] for index in range(len(self)))

    def __eq__(self, other: object) -> bool:
        """The same masks with the same scores, however the superpixels are numbered."""
        if not isinstance(other, Proposals):
            return NotImplemented
        return (
            self.size == other.size
            and np.array_equal(self.scores, other.scores)
            and np.array_equal(self.predicted_iou, other.predicted_iou, equal_nan=True)
            and np.array_equal(self.objectness, other.objectness, equal_nan=True)
            and self.rles() == other.rles()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Proposals, (*self._shapes, self.scores, self.predicted_iou, self.objectness)

    def __repr__(self) -> str:
        return f"<Proposals: {len(self)} regions of a {self.size[1]}x{self.size[0]} image>"

    def _repr_png_(self) -> bytes:
        from regionmill.regions.drawing import overlay_png

        return overlay_png(self)


def strictly_falling(scores: np.ndarray) -> np.ndarray:
    """Break ties by the least float32 steps, which for positive floats are steps of their bits."""
    steps = np.maximum(scores, 1e-9).astype(np.float32).view(np.int32)
    rank = np.arange(len(steps), dtype=np.int32)
    return (np.minimum.accumulate(steps + rank) - rank).view(np.float32)


def _or_unknown(estimates: np.ndarray | None, count: int) -> np.ndarray:
    if estimates is None:
        return np.full(count, np.nan, np.float32)
    return np.asarray(estimates, np.float32)
