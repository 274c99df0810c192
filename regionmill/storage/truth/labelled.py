"""Images together with their objects, for training."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regionmill.storage import files, images
from regionmill.storage.files import Location
from regionmill.storage.sources import Source, open_source
from regionmill.storage.truth.labels import Label
from regionmill.storage.truth.listing import open_truth
from regionmill.storage.truth.matching import match
from regionmill.storage.truth.objects import Objects


class Example(NamedTuple):
    key: str
    pixels: np.ndarray  # uint8 (H, W, 3), in the same frame as the objects
    objects: Objects


@dataclass(frozen=True, eq=False)
class Labelled:
    """A picklable sequence of examples, each read when it is asked for."""

    source: Source
    labels: list[tuple[int, Label]]  # each with its image's position in the source

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Example:
        position, label = self.labels[index]
        key = self.source.keys[position]
        url = self.source.origin.url(key)
        try:
            with files.refusing(url):
                pixels, exif = images.decode(self.source.read(position), "stored")
        except images.BadImage as error:
            raise files.refusal(url, error) from None
        objects, orientation = label.load().fitted(key, (pixels.shape[0], pixels.shape[1]), exif)
        if orientation == "upright":
            pixels = images.turn_upright(pixels, exif)
        return Example(key, pixels, objects)


def labelled(
    source: Location,
    truth: Location | None = None,
    *,
    split: str | None = None,
    images: Location | None = None,
) -> Labelled:
    """The images of a source that have masks. A VOC root or a COCO file is its own truth."""
    listed = open_source(source, split=split, images=images)
    if truth is None and not listed.origin.annotated:
        raise files.refusal(os.fspath(source), "is no VOC root or COCO file, so name its truth")
    opened = open_truth(source if truth is None else truth, split=split)
    if not opened.has_masks:
        raise files.refusal(opened.url, "has boxes only, and training needs masks")
    labels = match(opened, listed.keys).labels(0, len(listed))
    return Labelled(listed, [(i, label) for i, label in enumerate(labels) if label is not None])
