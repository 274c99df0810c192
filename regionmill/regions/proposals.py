"""An image's ranked regions."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.regions import bits as bitsets
from regionmill.regions import raster
from regionmill.regions.filters import Filters
from regionmill.regions.labelmap import LabelMap

Shapes = tuple[LabelMap, np.ndarray]


class Proposals:
    """Regions of one image, best first. Each is a set of superpixels; pixels are made on demand.

    size: the image's (H, W).
    boxes: int32 (n, 4), x0, y0, x1, y1, half-open, tight on the masks.
    scores: float32 (n,), strictly falling. They give the order within one image.
    predicted_iou: float32 (n,), the IoU expected with the nearest object; NaN for `gls`.
    """

    _load: Callable[[], Shapes]

    def __init__(
        self,
        label_map: LabelMap,
        bits: np.ndarray,
        scores: np.ndarray,
        predicted_iou: np.ndarray | None = None,
    ) -> None:
        if predicted_iou is None:
            predicted_iou = np.full(len(scores), np.nan)
        self.size = label_map.size
        self.scores = np.asarray(scores, np.float32)
        self.predicted_iou = np.asarray(predicted_iou, np.float32)
        self._shapes = label_map, np.ascontiguousarray(bits)

    @classmethod
    def lazy(
        cls,
        size: tuple[int, int],
        boxes: np.ndarray,
        scores: np.ndarray,
        predicted_iou: np.ndarray,
        load: Callable[[], Shapes],
    ) -> "Proposals":
        """Proposals whose label map and bits come from `load()` when first needed."""
        self = cls.__new__(cls)
        self.size, self.boxes, self._load = size, boxes, load
        self.scores, self.predicted_iou = scores, predicted_iou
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

    def filter(self, *, top_k: int | None = None, **filters: float | None) -> "Proposals":
        """The first `top_k` proposals that pass `filters`, which `Filters` describes."""
        if top_k is not None and top_k < 0:
            raise RegionmillError(f"top_k must not be negative, not {top_k}")
        return self[Filters(**filters).keep(self, top_k)]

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
        return Proposals(label_map, self.bits, self.scores, self.predicted_iou)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> "Proposals":
        """A subset, by slice, indices or bool array. An integer gives a subset of one."""
        if not isinstance(which, slice):
            which = np.atleast_1d(np.arange(len(self))[which])
        scores, predicted_iou = self.scores[which], self.predicted_iou[which]
        if "boxes" not in vars(self):
            return Proposals(self.label_map, self.bits[which], scores, predicted_iou)

        def load() -> Shapes:
            return self.label_map, np.ascontiguousarray(self.bits[which])

        return Proposals.lazy(self.size, self.boxes[which], scores, predicted_iou, load)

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
            and self.rles() == other.rles()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Proposals, (*self._shapes, self.scores, self.predicted_iou)

    def __repr__(self) -> str:
        return f"<Proposals: {len(self)} regions of a {self.size[1]}x{self.size[0]} image>"

    def _repr_png_(self) -> bytes:
        from regionmill.regions.drawing import overlay_png

        return overlay_png(self)
