"""What the map-style and the streaming loader share: which images, and one image's sample."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import PIL.Image

from regionmill.errors import RegionmillError
from regionmill.loader.batches import Sample, transformed
from regionmill.loader.classes import classes_of
from regionmill.loader.views import Size, View, Window
from regionmill.progress import size_warning_hidden
from regionmill.regions.partition import superpixel_regions
from regionmill.regions.proposals import Proposals
from regionmill.storage import files, images
from regionmill.storage.files import Location
from regionmill.storage.store.image import Image
from regionmill.storage.store.reader import Store
from regionmill.storage.store.selection import Selection, finished_positions, open_at

Transform = Callable[[Any], Any]
Transforms = Transform | Sequence[Transform | None] | None
Views = View | Sequence[View | None] | None

_JPEG = b"\xff\xd8"
_SHARPNESS_MARGIN = 1.5  # how much larger than a view a reduced JPEG stays, as in `images.load`


class Loader:
    """A store's finished images, as samples. It holds arrays and no list, so forks share it."""

    def __init__(
        self,
        store: Store | Location,
        *,
        top_k: int | None,
        masks: bool,
        transform: Transforms,
        view: Views,
        aligned: bool,
        partition: int | None,
        root: Location | None,
        partial: bool,
        filters: Mapping[str, object],
    ) -> None:
        self.store = store = open_at(store, root)
        self.selection = Selection.of(store, top_k, filters, store.settings["orientation"])
        self.view, self.transform = view, transform
        self.masks, self.aligned, self.partition = masks, aligned, partition
        _paired(view, transform)  # so that lists of unequal length are refused now

        self.positions, others = finished_positions(store, partial, "partial=True")
        if others:
            warnings.warn(f"{files.redact(store.url)}: {others}; they are left out", stacklevel=3)
        self.classes, self.class_indices = classes_of(store)

    @property
    def _needs_masks(self) -> bool:
        """Whether a sample needs the label map. A view does, to keep its boxes tight."""
        for_fields = self.masks or self.partition is not None or self.view is not None
        return for_fields or self.selection.needs_masks

    def _sample(self, image: Image, data: bytes) -> Any:
        """The sample of an image whose file is `data`, or a tuple with one for each view."""
        proposals = self.selection(image)
        views, transforms = _paired(self.view, self.transform)
        windows = [None if view is None else view(proposals.size) for view in views]
        reduction = min(window.reduction if window else 1 for window in windows)
        # Only where it is needed, since changing the filters makes Python repeat other warnings.
        is_large = math.prod(proposals.size) > (PIL.Image.MAX_IMAGE_PIXELS or math.inf)
        with size_warning_hidden() if is_large else nullcontext():
            picture = _picture(data, image.record.exif, self.selection.orientation, reduction)

        regions = None
        if self.partition is not None:  # before any crop, so that all views number them alike
            regions = superpixel_regions(proposals.bits, proposals.label_map.areas, self.partition)

        samples = tuple(
            transformed(self._seen_through(window, image, picture, proposals, regions), transform)
            for window, transform in zip(windows, transforms, strict=True)
        )
        several = isinstance(self.view, Sequence) or isinstance(self.transform, Sequence)
        return samples if several else samples[0]

    def _seen_through(
        self,
        window: Window | None,
        image: Image,
        picture: PIL.Image.Image,
        proposals: Proposals,
        regions: np.ndarray | None,
    ) -> Sample:
        if window is None:
            pixels = np.array(picture)
        else:
            pixels, proposals = window.pixels(picture, proposals.size), window.proposals(proposals)

        shows = proposals.boxes[:, 2] > 0
        ranks = np.arange(len(proposals)) if self.aligned else np.flatnonzero(shows)
        if len(ranks) < len(proposals):
            proposals = proposals[ranks]

        sample = Sample(
            key=image.entry.key,
            position=image.entry.position,
            class_index=int(self.class_indices[image.entry.position]),
            image=pixels,
            boxes=proposals.boxes.astype(np.float32),
            scores=proposals.scores.copy(),
            predicted_iou=proposals.predicted_iou.copy(),
            ranks=ranks,
        )
        if self.aligned:
            sample["valid"] = shows
        if self.masks:
            sample["masks"] = proposals.masks()
        if regions is not None:
            sample["partition"] = proposals.label_map.paint(regions.astype(np.int64))
        return sample


def _paired(
    view: Views, transform: Transforms
) -> tuple[Sequence[View | None], Sequence[Transform | None]]:
    """A view and a transform for each entry of a sample. One that is given alone serves all."""
    lengths = {len(given) for given in (view, transform) if isinstance(given, Sequence)} or {1}
    if len(lengths) > 1 or 0 in lengths:
        counts = " and ".join(map(str, sorted(lengths)))
        raise RegionmillError(f"give as many transforms as views, and at least one, not {counts}")
    count = lengths.pop()
    views = view if isinstance(view, Sequence) else [view] * count
    return views, transform if isinstance(transform, Sequence) else [transform] * count


def _picture(data: bytes, exif: int, orientation: str, reduction: float) -> PIL.Image.Image:
    """The picture that the proposals were made from, for windows that shrink it by `reduction`."""
    is_turned = exif != 1 and orientation == "upright"
    if data.startswith(_JPEG) and not is_turned:  # the usual case stays in Pillow, with no copy
        with images.opened(data) as picture:
            if picture.mode == "RGB":
                # A JPEG decodes much faster at a fraction of its size.
                if (divisor := int(reduction / _SHARPNESS_MARGIN)) > 1:
                    picture.draft(
                        "RGB", (-(-picture.width // divisor), -(-picture.height // divisor))
                    )
                picture.load()
                return picture

    def needed(size: Size) -> Size:
        return math.ceil(size[0] / reduction), math.ceil(size[1] / reduction)

    return PIL.Image.fromarray(images.load(data, orientation, needed).pixels)
