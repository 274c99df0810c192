"""The report's pictures: the gallery, and the objects that were missed worst."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from typing import TypedDict

import cv2
import numpy as np

from regionmill.errors import RegionmillError
from regionmill.evaluation.recall import overlaps
from regionmill.evaluation.tallies import Miss
from regionmill.regions import drawing
from regionmill.regions.filters import FilterKeywords
from regionmill.regions.proposals import Proposals
from regionmill.report.viewing import view
from regionmill.storage.store.reader import Store
from regionmill.storage.truth import Objects, Truth, match
from regionmill.storage.truth.labels import other_size

GALLERY_IMAGES, GALLERY_PROPOSALS, GALLERY_BYTES = 24, 300, 12_000_000
_GALLERY_SIDE, _MISS_SIDE = 512, 256
_TRUTH_COLOUR, _PROPOSAL_COLOUR = (48, 240, 88), (255, 60, 200)


class GalleryRegions(TypedDict):
    """What the page's script needs to find the proposals under the pointer."""

    labels: str
    bits: str
    predicted: list[float | None]


class GalleryItem(TypedDict):
    key: str
    picture: str
    size: tuple[int, int]
    regions: GalleryRegions


class Pictures:
    """An image that is gone or has changed is left out, and `first_error` says why."""

    def __init__(self, store: Store, top_k: int | None, filters: FilterKeywords) -> None:
        self.store, self.top_k, self.filters = store, top_k, filters
        self.first_error = ""

    def gallery(self, finished: np.ndarray) -> list[GalleryItem]:
        """Images spread evenly over the store, each with the superpixels of its top proposals."""
        items, room = [], GALLERY_BYTES
        chosen = np.linspace(0, len(finished) - 1, min(len(finished), GALLERY_IMAGES))
        for position in finished[chosen.astype(int)].tolist():
            if seen := self._view(position, "upright"):
                item = _gallery_item(self.store.keys[position], *seen)
                if (size := len(str(item))) <= room:
                    items.append(item)
                    room -= size
        return items

    def misses(self, worst: Iterable[Miss], truth: Truth) -> list[tuple[Miss, str | None]]:
        """A crop around each object, with its outline and that of its best proposal."""
        items, indices = [], match(truth, self.store.keys).indices
        for miss in worst:
            image = self.store.image(miss.key)
            label = truth.label(indices[image.entry.position])
            size, exif = image.record.size, image.record.exif
            if self.store.settings["orientation"] == "upright":
                size = other_size(size, exif)
            objects = label.placements(miss.key, size, exif)[miss.frame]
            seen = self._view(image.entry.position, miss.frame)
            picture = seen and _jpeg(_miss_picture(*seen, objects, miss.number))
            items.append((miss, picture))
        return items

    def _view(self, position: int, orientation: str) -> tuple[np.ndarray, Proposals] | None:
        try:
            image = self.store.image(position)
            return view(self.store, image, orientation, top_k=self.top_k, **self.filters)
        except RegionmillError as error:
            self.first_error = self.first_error or str(error)
            return None


def _gallery_item(key: str, pixels: np.ndarray, proposals: Proposals) -> GalleryItem:
    picture, shown = drawing.fitted(pixels, proposals[:GALLERY_PROPOSALS], _GALLERY_SIDE)
    predicted = [None if np.isnan(iou) else round(iou, 2) for iou in shown.predicted_iou.tolist()]
    return {
        "key": key,
        "picture": _jpeg(picture),
        "size": shown.size,
        "regions": {
            "labels": _packed(shown.label_map.cells.astype("<u2")),
            "bits": _packed(shown.bits),
            "predicted": predicted,
        },
    }


def _miss_picture(
    pixels: np.ndarray, proposals: Proposals, objects: Objects, index: int
) -> np.ndarray:
    x0, y0, x1, y1 = objects.boxes[index]
    side = max(2 * (x1 - x0), 2 * (y1 - y0), 64)

    def window(centre: float, length: int) -> np.ndarray:
        """Pixel indices of the crop along one axis, all axes at one scale."""
        extent = min(side, length)
        start = min(max(centre - extent / 2, 0), length - extent)
        count = max(round(_MISS_SIDE * extent / min(side, max(proposals.size))), 1)
        return (start + (np.arange(count) + 0.5) * extent / count).astype(int)

    rows, cols = window((y0 + y1) / 2, pixels.shape[0]), window((x0 + x1) / 2, pixels.shape[1])
    crop = pixels[rows[0] : rows[-1] + 1, cols[0] : cols[-1] + 1]
    picture = cv2.resize(crop, (len(cols), len(rows)), interpolation=cv2.INTER_AREA)

    def filled(box: np.ndarray) -> np.ndarray:
        return np.outer((box[1] <= rows) & (rows < box[3]), (box[0] <= cols) & (cols < box[2]))

    ious = overlaps(proposals, objects.subset(np.arange(len(objects)) == index))
    best = int(ious.get("mask", ious["box"]).argmax())
    if "mask" in ious:
        found = proposals[best].resampled(rows, cols).mask(0)
        wanted = objects.mask(index)[np.ix_(rows, cols)]
    else:
        found, wanted = filled(proposals.boxes[best]), filled(objects.boxes[index])
    drawing.trace(picture, found, _PROPOSAL_COLOUR, 2)
    drawing.trace(picture, wanted, _TRUTH_COLOUR, 2)
    return picture


def _jpeg(picture: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(drawing.encode(picture, "JPEG")).decode()


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.tobytes())).decode()
