"""What the map-style and the streaming loader share: which images, and one image's sample."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL.Image

from regionmill.loader.batches import Sample, is_torchvision, to_torchvision
from regionmill.loader.classes import class_folders
from regionmill.loader.views import View, Window
from regionmill.regions.partition import superpixel_regions
from regionmill.regions.proposals import Proposals
from regionmill.storage import files, images
from regionmill.storage.store.reader import Image, Location, Store
from regionmill.storage.store.selection import Selection, finished_positions


class Samples:
    """A store's finished images, as samples. It holds arrays and no list, so forks share it."""

    def __init__(
        self,
        store: Store | Location,
        top_k: int | None = None,
        masks: bool = False,
        transform: Callable[[Sample], Any] | None = None,
        *,
        view: View | Sequence[View] | None = None,
        partition: int | None = None,
        root: Location | None = None,
        partial: bool = False,
        **filters: float | None,
    ) -> None:
        """Check the store, and index its images.

        top_k, and the filters of `propose` as keywords: which proposals a sample has.
        masks: add `masks`, bool (n, H, W).
        partition: add `partition`, an (H, W) map of at most this many regions.
        view: a crop, resize and flip, such as `RandomResizedCrop(224)`, applied to the label map
            before any mask is made. With several, a sample is a tuple with an entry for each.
        transform: called last, on the sample's dict. One from torchvision's v2 gets its own types.
        root: where the images are, if they have moved.
        partial: take the finished part of an unfinished store.
        """
        if not isinstance(store, Store):
            store = Store(store, root)
        self.store = store if root is None else Store(store.url, root)
        self.selection = Selection.of(store, top_k, filters, store.settings["orientation"])
        self.masks, self.partition, self.view, self.transform = masks, partition, view, transform
        self.positions, others = finished_positions(store, partial, "partial=True")
        if others:
            warnings.warn(f"{files.redact(store.url)}: {others}; they are left out", stacklevel=2)
        self.classes, self.class_indices = class_folders(store.keys)

    def sample(self, image: Image, data: bytes) -> Any:
        """The sample of an image whose file is `data`."""
        proposals = self.selection(image)
        views = self.view if isinstance(self.view, Sequence) else [self.view]
        windows = [None if view is None else view(proposals.size) for view in views]
        reduction = min(window.reduction if window else 1 for window in windows)
        picture = _picture(data, image.record.exif, self.selection.orientation, reduction)
        # Made before any crop, so that a region has the same number in every view.
        regions = None
        if self.partition is not None:
            regions = superpixel_regions(proposals.bits, proposals.label_map.areas, self.partition)

        def seen_through(window: Window | None) -> Any:
            position = image.entry.position
            sample = {
                "key": image.entry.key,
                "position": position,
                "class_index": int(self.class_indices[position]),
                **self._arrays(picture, proposals, regions, window),
            }
            if self.transform is None:
                return sample
            typed = is_torchvision(self.transform)
            return self.transform(to_torchvision(sample) if typed else sample)

        seen = tuple(map(seen_through, windows))
        return seen if views is self.view else seen[0]

    def _arrays(
        self,
        picture: PIL.Image.Image,
        proposals: Proposals,
        regions: np.ndarray | None,
        window: Window | None,
    ) -> Sample:
        if window is None:
            pixels, ranks = np.array(picture), np.arange(len(proposals))
        else:
            pixels, proposals = window.pixels(picture, proposals.size), window.proposals(proposals)
            ranks = np.flatnonzero(proposals.boxes[:, 2])
            if len(ranks) < len(proposals):
                proposals = proposals[ranks]
        arrays = {
            "image": pixels,
            "boxes": proposals.boxes.astype(np.float32),
            "scores": proposals.scores.copy(),
            "predicted_iou": proposals.predicted_iou.copy(),
            "ranks": ranks,
        }
        if self.masks:
            arrays["masks"] = proposals.masks()
        if regions is not None:
            arrays["partition"] = proposals.label_map.paint(regions.astype(np.int64))
        return arrays


def _picture(data: bytes, exif: int, orientation: str, reduction: float) -> PIL.Image.Image:
    """The picture that the proposals were made from, for windows that shrink it by `reduction`."""
    with images.opened(data) as picture:
        if picture.mode != "RGB":
            return PIL.Image.fromarray(images.decode(data, orientation).pixels)
        # A JPEG decodes much faster at a fraction of its size. Twice the need keeps it sharp.
        if (divisor := int(reduction / 2)) > 1:
            picture.draft("RGB", (-(-picture.width // divisor), -(-picture.height // divisor)))
        picture.load()
    if exif == 1 or orientation == "stored":
        return picture
    return PIL.Image.fromarray(np.ascontiguousarray(images.turn_upright(np.asarray(picture), exif)))
