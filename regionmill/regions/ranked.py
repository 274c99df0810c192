"""The data of an image's ranked regions: their subsets, turns and crops, read only when needed."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from regionmill.regions import bits as bitsets
from regionmill.regions import frames
from regionmill.regions.labelmap import LabelMap

Shapes = tuple[LabelMap, np.ndarray]  # the superpixels, and a row of bits for each region


class RankedRegions:
    """Sets of superpixels with their scores, best first. `Proposals` describes the attributes.

    A store gives the boxes and scores at once, and reads the shapes on first use. Subsets and
    turns of such regions leave the shapes unread too.
    """

    size: tuple[int, int]
    scores: NDArray[np.float32]
    predicted_iou: NDArray[np.float32]
    objectness: NDArray[np.float32]
    _source: Shapes | Callable[[], Shapes]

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
        self._source = label_map, np.ascontiguousarray(bits)

    @classmethod
    def lazy(
        cls,
        size: tuple[int, int],
        boxes: np.ndarray,
        scores: np.ndarray,
        predicted_iou: np.ndarray,
        load: Callable[[], Shapes],
        objectness: np.ndarray | None = None,
        areas: np.ndarray | None = None,
    ) -> Self:
        """Make regions whose label map and bits come from `load()` when first needed."""
        self = cls.__new__(cls)
        self.size = size
        self.boxes = boxes
        self.scores = scores
        self.predicted_iou = predicted_iou
        self.objectness = _or_unknown(objectness, len(scores))
        self._source = load
        if areas is not None:
            self.areas = np.asarray(areas, np.int64)
        return self

    def _shapes(self) -> Shapes:
        source = self._source
        if callable(source):
            # Dropping the function frees the larger set that a subset was taken from.
            source = self._source = source()
        return source

    @property
    def label_map(self) -> LabelMap:
        """The superpixels."""
        label_map, _ = self._shapes()
        return label_map

    @property
    def bits(self) -> NDArray[np.uint8]:
        """Which superpixels each region holds: `members`, packed eight to a byte."""
        _, bits = self._shapes()
        return bits

    @property
    def members(self) -> NDArray[np.bool_]:
        """Which superpixels each region holds: bool (n, superpixels)."""
        return bitsets.unpack(self.bits, self.label_map.count)

    @cached_property
    def boxes(self) -> NDArray[np.int32]:
        """Each mask's x0, y0, x1, y1, half-open: int32 (n, 4)."""
        return bitsets.bounds(self.bits, self.label_map.boxes)

    @cached_property
    def areas(self) -> NDArray[np.int64]:
        """The number of pixels in each mask: int64 (n,)."""
        return bitsets.sums(self.bits, self.label_map.areas)

    def reoriented(self, exif: int, source: str, target: str) -> Self:
        """Return these regions, which are in the frame `source`, in the frame `target`.

        A frame is "stored" or "upright", and `exif` is the image file's orientation, 1 to 8.
        """
        return self.turned(frames.turn_between(exif, source, target))

    def turned(self, exif: int) -> Self:
        """Return the regions as a viewer shows an image with the EXIF orientation `exif`."""
        if exif == 1:
            return self
        size, boxes = frames.turn_boxes(self.size, self.boxes, exif)

        def load() -> Shapes:
            return self.label_map.turned(exif), self.bits

        return self._derived(slice(None), size, boxes, load)

    def resampled(self, rows: np.ndarray, cols: np.ndarray) -> Self:
        """Return these regions in `image[rows][:, cols]`. One outside it has a box of zeros."""
        return self.on(self.label_map.resampled(rows, cols))

    def on(self, label_map: LabelMap) -> Self:
        """Return the same sets of superpixels on a resized or cropped copy of the label map."""
        return type(self)(label_map, self.bits, self.scores, self.predicted_iou, self.objectness)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: int | slice | Sequence[int] | NDArray[Any]) -> Self:
        """Return a subset, by slice, indices or bool array. An integer gives a subset of one."""
        rows = which if isinstance(which, slice) else np.atleast_1d(np.arange(len(self))[which])
        if "boxes" not in vars(self):  # the shapes are in memory, and the boxes not yet measured
            estimates = self.scores[rows], self.predicted_iou[rows], self.objectness[rows]
            return type(self)(self.label_map, self.bits[rows], *estimates)

        def load() -> Shapes:
            return self.label_map, np.ascontiguousarray(self.bits[rows])

        return self._derived(rows, self.size, self.boxes[rows], load)

    def _derived(
        self,
        rows: slice | np.ndarray,
        size: tuple[int, int],
        boxes: np.ndarray,
        load: Callable[[], Shapes],
    ) -> Self:
        """Return the scores and known areas of `rows`, with a new size, boxes and shapes."""
        return self.lazy(
            size=size,
            boxes=boxes,
            scores=self.scores[rows],
            predicted_iou=self.predicted_iou[rows],
            load=load,
            objectness=self.objectness[rows],
            areas=self.areas[rows] if "areas" in vars(self) else None,
        )

    def __iter__(self) -> Iterator[Self]:
        return (self[index : index + 1] for index in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self._shapes(), self.scores, self.predicted_iou, self.objectness)


def _or_unknown(estimates: np.ndarray | None, count: int) -> np.ndarray:
    if estimates is None:
        return np.full(count, np.nan, np.float32)
    return np.asarray(estimates, np.float32)
