"""An image's ranked regions, and what users make of them: masks, RLEs, crops and partitions."""

from typing import Any, SupportsIndex, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from regionmill.errors import RegionmillError
from regionmill.keywords import with_keywords
from regionmill.regions import filtering, raster, rle
from regionmill.regions.bits import unpack
from regionmill.regions.crops import Picture, crop, mask_in_box, pixels_of, require_memory
from regionmill.regions.exif import Orientation
from regionmill.regions.filters import FilterKeywords, Filters
from regionmill.regions.objects import pick_objects
from regionmill.regions.partition import superpixel_regions
from regionmill.regions.ranked import RankedRegions

_NOTEBOOK_COUNT, _NOTEBOOK_SIDE = 10, 512


class Rle(TypedDict):
    """A mask in COCO's compressed run-length encoding."""

    size: list[int]  # H, W
    counts: str


class Proposals(RankedRegions):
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
    label_map : LabelMap
        The superpixels. Its `pixels()` gives each pixel's, uint16 (H, W).
    members : bool (n, superpixels)
        Which superpixels each region holds. `bits` is the same, packed eight to a byte.

    Examples
    --------
    >>> proposals = regionmill.propose("cat.jpg", top_k=100)
    >>> masks = proposals[proposals.areas > 1000][:10].masks()
    """

    def mask(self, index: SupportsIndex) -> NDArray[np.bool_]:
        """Return the mask of the proposal at `index`: bool (H, W)."""
        # Without a kernel, so that a process that wants one mask need not start Numba.
        return self.label_map.paint(unpack(self.bits[index], self.label_map.count))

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
        return raster.masks(self.label_map, self.bits)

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
        texts = rle.encode(self.label_map, self.bits)
        return [Rle(size=list(self.size), counts=text) for text in texts]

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
            If the image cannot be read or has another size than the proposals, or if the crops
            cannot fit in the memory that is free.

        Examples
        --------
        >>> things = regionmill.propose(pixels, objects=True).crops(pixels, background=False)
        """
        pixels = pixels_of(image, self.size, upright=orientation == "upright")
        require_memory(pixels, self.boxes)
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
        passed = filtering.within_limits(candidates, checked)
        if not passed.all():
            candidates = candidates[passed]
        return candidates[filtering.unsuppressed(candidates, checked, top_k)]

    def _objects(self, min_confidence: float | None) -> "Proposals":
        confidences = filtering.object_confidences(self)
        picked = pick_objects(self.bits, self.label_map.areas, confidences, min_confidence)
        objects = self[picked]
        objects.scores = strictly_falling(confidences[picked])
        return objects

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

    def __repr__(self) -> str:
        height, width = self.size
        return f"<Proposals: {len(self)} regions of a {width}x{height} image>"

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
