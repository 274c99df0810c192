"""The report's pictures: the gallery, and the objects that were missed worst."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import cv2
import numpy as np

from regionmill.errors import RegionmillError
from regionmill.evaluation.recall import overlaps
from regionmill.evaluation.tallies import Miss
from regionmill.regions import drawing, painting
from regionmill.report.viewing import View, view
from regionmill.storage.store.reader import Store
from regionmill.storage.store.selection import Selection
from regionmill.storage.truth import Label, Objects, Truth, match
from regionmill.storage.truth.frames import other_size

GALLERY_IMAGES, GALLERY_PROPOSALS, GALLERY_BYTES = 24, 300, 12_000_000
_GALLERY_SIDE, _MAX_GALLERY_SIDE, _MISS_SIDE = 512, 1536, 256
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
    """Draws a store's images. One that is gone or has changed is left out."""

    def __init__(self, store: Store, selection: Selection) -> None:
        self.store, self.selection = store, selection
        self.first_error = ""  # why an image was left out

    def gallery(self, finished: np.ndarray) -> list[GalleryItem]:
        """Draw images spread evenly over the positions `finished`, as many as the page holds."""
        items, room = [], GALLERY_BYTES
        # A store of a high resolution has small things, which need larger pictures.
        side = min(max(self.store.settings["resolution"], _GALLERY_SIDE), _MAX_GALLERY_SIDE)
        are_objects = self.selection.only_objects
        chosen = np.linspace(0, len(finished) - 1, min(len(finished), GALLERY_IMAGES))
        for position in finished[chosen.astype(int)].tolist():
            seen = self._view(position, "upright", side)
            if seen is None:
                continue
            item = _gallery_item(self.store.keys[position], seen, side, are_objects)
            size = len(str(item))
            if size <= room:
                items.append(item)
                room -= size
        return items

    def misses(self, worst: Sequence[Miss], truth: Truth) -> list[tuple[Miss, str | None]]:
        """Draw a crop around each object, with its outline and that of its best proposal."""
        indices = match(truth, self.store.keys).indices
        pictures: dict[Miss, str] = {}
        for key in dict.fromkeys(miss.key for miss in worst):
            position = self.store.image(key).entry.position
            own = [miss for miss in worst if miss.key == key]
            pictures |= self._misses_of_image(position, truth.label(indices[position]), own)
        return [(miss, pictures.get(miss)) for miss in worst]

    def _misses_of_image(self, position: int, label: Label, misses: list[Miss]) -> dict[Miss, str]:
        key, frame = misses[0].key, misses[0].frame
        record = self.store.image(position).record
        is_upright = self.store.settings["orientation"] == "upright"
        stored_size = other_size(record.size, record.exif) if is_upright else record.size
        objects = label.placements(key, stored_size, record.exif)[frame]
        smallest_crop = min(_crop_side(objects.boxes[miss.number]) for miss in misses)
        seen = self._view(position, frame, round(max(stored_size) * _MISS_SIDE / smallest_crop))
        if seen is None:
            return {}
        return {miss: _jpeg(_miss_picture(seen, objects, miss.number)) for miss in misses}

    def _view(self, position: int, orientation: str, side: int) -> View | None:
        try:
            selection = replace(self.selection, orientation=orientation)
            return view(self.store.image(position), selection, side)
        except RegionmillError as error:
            self.first_error = self.first_error or str(error)
            return None


def _gallery_item(key: str, seen: View, side: int, are_objects: bool) -> GalleryItem:
    picture, shown = drawing.fitted(seen.pixels, seen.proposals[:GALLERY_PROPOSALS], side)
    if are_objects:  # they hardly overlap, so all can be seen at once
        picture = painting.overlay(picture, shown.label_map, shown.bits, False)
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


def _crop_side(box: np.ndarray) -> float:
    """Return the side of the square that shows an object with its surroundings."""
    x0, y0, x1, y1 = box
    return max(2 * (x1 - x0), 2 * (y1 - y0), 64)


def _miss_picture(seen: View, objects: Objects, index: int) -> np.ndarray:
    pixels, proposals = seen
    height, width = proposals.size
    x0, y0, x1, y1 = objects.boxes[index]
    side = _crop_side(objects.boxes[index])

    def window(centre: float, length: int) -> np.ndarray:
        """Return the image's pixels that the crop samples along one axis."""
        extent = min(side, length)
        start = min(max(centre - extent / 2, 0), length - extent)
        count = max(round(_MISS_SIDE * extent / min(side, max(proposals.size))), 1)
        return (start + (np.arange(count) + 0.5) * extent / count).astype(int)

    rows, cols = window((y0 + y1) / 2, height), window((x0 + x1) / 2, width)
    top, bottom = rows[[0, -1]] * pixels.shape[0] // height  # in the copy that was decoded
    left, right = cols[[0, -1]] * pixels.shape[1] // width
    crop = pixels[top : bottom + 1, left : right + 1]
    picture = cv2.resize(crop, (len(cols), len(rows)), interpolation=cv2.INTER_AREA)

    def filled(box: np.ndarray) -> np.ndarray:
        x0, y0, x1, y1 = box
        return np.outer((y0 <= rows) & (rows < y1), (x0 <= cols) & (cols < x1))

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
