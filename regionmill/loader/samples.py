"""What the map-style and the streaming loader share: which images, and one image's sample."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image

from regionmill.errors import RegionmillError
from regionmill.loader import pictures
from regionmill.loader.batches import Sample, transformed
from regionmill.loader.classes import classes_of
from regionmill.loader.views import View, Window
from regionmill.regions.partition import superpixel_regions
from regionmill.regions.proposals import Proposals
from regionmill.storage import files
from regionmill.storage.store.image import Image
from regionmill.storage.store.reader import Store
from regionmill.storage.store.selection import Selection, finished_positions

Transform = Callable[[Any], Any]
Transforms = Transform | Sequence[Transform | None] | None
Views = View | Sequence[View | None] | None


class Loader:
    """A store's finished images, as samples. It holds arrays and no list, so forks share it."""

    def __init__(
        self,
        store: Store,
        statuses: np.ndarray,
        *,
        top_k: int | None,
        masks: bool,
        transform: Transforms,
        view: Views,
        aligned: bool,
        partition: int | None,
        partial: bool,
        filters: Mapping[str, object],
    ) -> None:
        self.store = store
        self.selection = Selection.of(store, top_k, filters, store.settings["orientation"])
        self.view, self.transform = view, transform
        self.masks, self.aligned, self.partition = masks, aligned, partition
        _paired(view, transform)  # so that lists of unequal length are refused now

        self.positions, others = finished_positions(store, statuses, partial, "partial=True")
        if others:
            warnings.warn(f"{files.redact(store.url)}: {others}; they are left out", stacklevel=3)
        self.classes, self.class_indices = classes_of(store)

    @property
    def _needs_masks(self) -> bool:
        """Whether a sample needs the label map. A view does, to keep its boxes tight."""
        for_fields = self.masks or self.partition is not None or self.view is not None
        return for_fields or self.selection.needs_masks

    def _sample(self, image: Image, data: bytes) -> Any:
        """Return the sample of an image whose file is `data`, or a tuple with one for each view."""
        proposals = self.selection(image)
        views, transforms = _paired(self.view, self.transform)
        windows = [None if view is None else view(proposals.size) for view in views]
        reduction = min(window.reduction if window else 1 for window in windows)
        picture = pictures.decode(data, image.record.exif, self.selection.orientation, reduction)

        regions = None
        if self.partition is not None:  # before any crop, so that all views number them alike
            regions = superpixel_regions(proposals.bits, proposals.label_map.areas, self.partition)

        samples = []
        for window, transform in zip(windows, transforms, strict=True):
            sample = self._seen_through(window, image, picture, proposals, regions)
            samples.append(transformed(sample, transform))
        several = isinstance(self.view, Sequence) or isinstance(self.transform, Sequence)
        return tuple(samples) if several else samples[0]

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
            pixels = window.pixels(picture, proposals.size)
            proposals = window.proposals(proposals)

        shows = proposals.boxes[:, 2] > 0  # one outside the window has a box of zeros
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
    """Return a view and a transform for each entry of a sample. One given alone serves all."""
    lengths = {len(given) for given in (view, transform) if isinstance(given, Sequence)}
    if len(lengths) > 1 or 0 in lengths:
        counts = " and ".join(map(str, sorted(lengths)))
        raise RegionmillError(f"give as many transforms as views, and at least one, not {counts}")
    count = max(lengths, default=1)
    views = view if isinstance(view, Sequence) else [view] * count
    transforms = transform if isinstance(transform, Sequence) else [transform] * count
    return views, transforms
