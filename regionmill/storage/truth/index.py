"""The index of a data set's labelled images."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from regionmill.storage import coco
from regionmill.storage.truth.labels import Label


@dataclass(frozen=True, eq=False)
class Truth:
    """An index of labelled images. It stays on the client, and workers get `Label`s."""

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
        """The label of the image at a position in `names`."""
        rank = int(index) if self.ranks is None else self.ranks[index]
        return replace(self.make_label(index), rank=rank, orientation=self.orientation)
