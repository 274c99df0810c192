"""An image's ranked regions."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, SupportsIndex, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from regionmill.errors import RegionmillError
from regionmill.keywords import with_keywords
from regionmill.regions import bits as bitsets
from regionmill.regions import frames, raster, rle
from regionmill.regions.crops import Picture, crop, mask_in_box, pixels_of
from regionmill.regions.exif import Orientation
from regionmill.regions.filters import FilterKeywords, Filters
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.objects import pick_objects
from regionmill.regions.partition import superpixel_regions
from regionmill.regions.suppression import suppress_boxes, suppress_masks

Shapes = tuple[LabelMap, np.ndarray]

_NOTEBOOK_COUNT, _NOTEBOOK_SIDE = 10, 512


class Rle(TypedDict):
    """A mask in COCO's compressed run-length encoding."""

    size: list[int]  # H, W
    counts: str


class Proposals:
    """The regions of one image, best first, as `propose` and a store give them.

    Each region is a set of superpixels, and its pixels are made on demand. Index it with a slice,
    indices or a bool array to get a subset.

    Attributes
    ----------
    size : (int, int)
        The image's (H, W).
    boxes : int32 (n, 4)
        x0, y0, x1, y1, half-open, tight on the masks.
    areas : int64 (n,)
        The number of pixels in each mask.
    scores : float32 (n,)
        Strictly falling. They give the order within one image. After `filter(objects=True)` they
        are confidences, which compare between images.
    predicted_iou : float32 (n,)
        The IoU expected with a real region; NaN for `gls`.
    objectness : float32 (n,)
        The confidence that the region is a whole object; NaN where the method does not say.

    Examples
    --------
    >>> proposals = regionmill.propose("cat.jpg", top_k=100)
    >>> masks = proposals[proposals.areas > 1000][:10].masks()
    """

    size: tuple[int, int]
    scores: NDArray[np.float32]
    predicted_iou: NDArray[np.float32]
    objectness: NDArray[np.float32]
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
        areas: np.ndarray | None = None,
    ) -> "Proposals":
        """Make proposals whose label map and bits come from `load()` when first needed."""
        self = cls.__new__(cls)
        self.size, self.boxes, self._load = size, boxes, load
        self.scores, self.predicted_iou = scores, predicted_iou
        self.objectness = _or_unknown(objectness, len(scores))
        if areas is not None:
            self.areas = np.asarray(areas, np.int64)
        return self

    @cached_property
    def _shapes(self) -> Shapes:
        return self._load()

    @property
    def label_map(self) -> LabelMap:
        """The superpixels."""
        return self._shapes[0]

    @property
    def bits(self) -> NDArray[np.uint8]:
        """Which superpixels each region holds: `members`, packed eight to a byte."""
        return self._shapes[1]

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

    def mask(self, index: SupportsIndex) -> NDArray[np.bool_]:
        """Return the mask of the proposal at `index`: bool (H, W)."""
        return raster.masks(self.label_map, self.bits[index][None])[0]

    def masks(self) -> NDArray[np.bool_]:
        """Return every mask as pixels. Each takes a byte a pixel, so slice first.

        Returns
        -------
        bool (n, H, W)

        Raises
        ------
        RegionmillError
            If they cannot fit in the memory that is free.

        Examples
        --------
        >>> best = proposals[:10].masks()
        """
        return raster.masks(*self._shapes)

    def rles(self) -> list[Rle]:
        """Return every mask as COCO's run-length encoding, without ever making its pixels.

        Returns
        -------
        list of dict
            Each with `size` and `counts`, ready for `json.dump` and for pycocotools.

        Examples
        --------
        >>> pycocotools.mask.area(proposals.rles())
        """
        return [Rle(size=list(self.size), counts=text) for text in rle.encode(*self._shapes)]

    def crops(
        self, image: Picture, *, background: bool = True, orientation: Orientation = "upright"
    ) -> list[np.ndarray]:
        """Cut each proposal's box out of the image.

        Parameters
        ----------
        image : array (H, W, ...), PIL image or local path
            The image that these proposals are of.
        background : bool
            False makes the pixels outside the mask black.
        orientation : {"upright", "stored"}
            Whether to apply a file's EXIF orientation: the same as for `propose`.

        Returns
        -------
        list of arrays (y1 - y0, x1 - x0, ...)
            Copies with the image's own type and channels: RGB uint8 for an 8-bit file.

        Raises
        ------
        RegionmillError
            If the image cannot be read, or has another size than the proposals.

        Examples
        --------
        >>> things = regionmill.propose(pixels, objects=True).crops(pixels, background=False)
        """
        pixels = pixels_of(image, self.size, upright=orientation == "upright")
        if background:
            return [crop(pixels, box) for box in self.boxes]
        return [
            crop(pixels, box, mask_in_box(self.label_map, bits, box))
            for bits, box in zip(self.bits, self.boxes, strict=True)
        ]

    def partition(self, most: int) -> NDArray[np.unsignedinteger[Any]]:
        """Split the image into regions that follow the best proposals.

        Proposals become regions 1, 2, ... best first, with the smaller on top where two overlap.
        Region 0 is the rest.

        Parameters
        ----------
        most : int
            The greatest number of regions, 1 to 65,536.

        Returns
        -------
        array (H, W)
            Each pixel's region: uint8 up to 256 regions, else uint16.

        Raises
        ------
        RegionmillError
            If `most` is out of range.

        Examples
        --------
        >>> Image.fromarray(proposals.partition(16)).save("regions.png")
        """
        return self.label_map.paint(superpixel_regions(self.bits, self.label_map.areas, most))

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

    def reoriented(self, exif: int, source: str, target: str) -> "Proposals":
        """Return these proposals, which are in the frame `source`, in the frame `target`.

        A frame is "stored" or "upright", and `exif` is the image file's orientation, 1 to 8.
        """
        return self.turned(frames.turn_between(exif, source, target))

    def turned(self, exif: int) -> "Proposals":
        """Return the proposals as a viewer shows an image with the EXIF orientation `exif`."""
        if exif == 1:
            return self
        size, boxes = frames.turn_boxes(self.size, self.boxes, exif)

        def load() -> Shapes:
            return self.label_map.turned(exif), self.bits

        return self._derived(size, boxes, slice(None), load)

    def resampled(self, rows: np.ndarray, cols: np.ndarray) -> "Proposals":
        """Return these regions in `image[rows][:, cols]`. One outside it has a box of zeros."""
        return self.on(self.label_map.resampled(rows, cols))

    def on(self, label_map: LabelMap) -> "Proposals":
        """Return the same sets of superpixels on a resized or cropped copy of the label map."""
        return Proposals(label_map, self.bits, self.scores, self.predicted_iou, self.objectness)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: int | slice | Sequence[int] | NDArray[Any]) -> "Proposals":
        """Return a subset, by slice, indices or bool array. An integer gives a subset of one."""
        rows = which if isinstance(which, slice) else np.atleast_1d(np.arange(len(self))[which])
        if "boxes" not in vars(self):
            estimates = self.scores[rows], self.predicted_iou[rows], self.objectness[rows]
            return Proposals(self.label_map, self.bits[rows], *estimates)

        def load() -> Shapes:
            return self.label_map, np.ascontiguousarray(self.bits[rows])

        return self._derived(self.size, self.boxes[rows], rows, load)

    def _derived(
        self,
        size: tuple[int, int],
        boxes: np.ndarray,
        rows: slice | np.ndarray,
        load: Callable[[], Shapes],
    ) -> "Proposals":
        """These `rows` with new boxes. A stored image's masks stay unread until they are needed."""
        areas = self.areas[rows] if "areas" in vars(self) else None
        scores, predicted_iou = self.scores[rows], self.predicted_iou[rows]
        objectness = self.objectness[rows]
        return Proposals.lazy(size, boxes, scores, predicted_iou, load, objectness, areas)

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
        from regionmill.regions import painting

        label_map = self.label_map.resized(_NOTEBOOK_SIDE)
        paper = painting.superpixel_edges(label_map)
        picture = painting.overlay(paper, label_map, self.bits[:_NOTEBOOK_COUNT], boxes=False)
        return painting.encode(picture, "PNG")


def strictly_falling(scores: np.ndarray) -> np.ndarray:
    """Break ties by the least float32 steps, which for positive floats are steps of their bits."""
    steps = np.maximum(scores, 1e-9).astype(np.float32).view(np.int32)
    rank = np.arange(len(steps), dtype=np.int32)
    return (np.minimum.accumulate(steps + rank) - rank).view(np.float32)


def _or_unknown(estimates: np.ndarray | None, count: int) -> np.ndarray:
    if estimates is None:
        return np.full(count, np.nan, np.float32)
    return np.asarray(estimates, np.float32)
