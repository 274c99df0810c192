"""The list of a data set's labelled images, and the label that loads one image's objects."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from regionmill.storage import coco, files
from regionmill.storage.truth.frames import other_size
from regionmill.storage.truth.objects import Objects, Size

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class Label(ABC):
    """Loads one image's objects. It is small and picklable, so that a worker can do that."""

    rank: int = 0  # the image's place in the truth, which orders equal scores of two images
    orientation: str | None = None  # the frame that it was drawn in, if that is known

    @abstractmethod
    def load(self) -> Objects:
        """Read the objects."""

    @abstractmethod
    def size(self) -> Size | None:
        """Return the height and width that the label states, without making its masks."""

    def crowd_count(self) -> int:
        """Count the annotations that are left out as crowds, without making their masks."""
        return 0

    def placements(self, key: str, stored_size: Size, exif: int) -> dict[str, Objects]:
        """Load the objects, for each frame of their image that they may have been drawn in.

        That is "stored" or "upright", or both where the two differ and the size cannot tell, as
        for a photo that is turned by half.

        Raises
        ------
        RegionmillError
            If the labels were made for an image of another size.
        """
        objects = self.load()
        sizes = {"stored": stored_size}
        if exif != 1:
            sizes["upright"] = other_size(stored_size, exif)
        if objects.size in sizes.values():  # so they were not drawn on a scaled copy
            sizes = {frame: size for frame, size in sizes.items() if size == objects.size}
        fitted = {frame: objects.fitted(size) for frame, size in sizes.items()}
        placed = {frame: found for frame, found in fitted.items() if found is not None}
        if not placed and objects.size is not None:
            theirs, ours = (f"{width}x{height}" for height, width in (objects.size, stored_size))
            cause = f"the truth's size is {theirs}, but the image {key} is {ours}"
            raise files.refusal(objects.origin, cause)
        if self.orientation is not None and self.orientation in placed:
            return {self.orientation: placed[self.orientation]}
        return placed


@dataclass(frozen=True, eq=False)
class Truth:
    """The labelled images of a data set. It stays on the client, and workers get `Label`s."""

    url: str
    has_masks: bool
    names: list[str]  # what each image is called: COCO's file_name, or a path without extension
    make_label: Callable[[int], Label]
    ids: list[coco.Id] | None = None  # COCO's image ids, with their JSON types
    category_id: coco.Id = 1  # one that COCOeval will not drop
    aliases: list[str] | None = None  # the names without a suffix such as _mask, if any has one
    ranks: list[int] | None = None  # the order of the ids
    orientation: str | None = None  # the frame that the labels were drawn in, if that is known

    def label(self, index: int) -> Label:
        """Return the label of the image at a position in `names`."""
        rank = int(index) if self.ranks is None else self.ranks[index]
        return replace(self.make_label(index), rank=rank, orientation=self.orientation)


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Return at most `most` items, evenly spaced: a sample that shows what holds for a set."""
    return items[:: max(-(-len(items) // most), 1)]
