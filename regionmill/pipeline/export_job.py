"""What a worker needs to export any shard: the ids and names of the images, checked first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage import files
from regionmill.storage.exports import index, names
from regionmill.storage.exports.formats import FORMATS, Format, Item
from regionmill.storage.store.reader import Image, Location, Store
from regionmill.storage.store.selection import Selection
from regionmill.storage.truth import match, open_truth
from regionmill.storage.truth.labels import CocoLabel


@dataclass(frozen=True)
class Job:
    format: str
    out: str
    selection: Selection
    regions: int
    category_id: int
    ids: Sequence[int | str | None] | None = None  # in place of the store's; None leaves one out
    sizes: Sequence[tuple[int, int] | None] | None = None  # each image's (H, W) in the truth
    clashing: frozenset[int] = frozenset()  # the positions whose files would share a name

    @property
    def layout(self) -> Format:
        return FORMATS[self.format]

    def name(self, store: Store, position: int, key: str) -> str:
        if self.format == "mmdet":
            return names.mmdet_key(store.origin, key)
        if not self.layout.per_image:
            return ""
        mark = f"~{position}" if position in self.clashing else ""
        return names.own_file(store.origin, key) + mark + self.layout.extension

    def item(self, store: Store, image: Image) -> Item | None:
        position, key, image_id, _ = image.entry
        chosen_id = image_id if self.ids is None else self.ids[position]
        if chosen_id is None or not (image.record.ok or self.layout.lists_failed):
            return None
        proposals = self._proposals(image) if image.record.ok else _no_proposals()
        path, name = store.origin.path(key), self.name(store, position, key)
        return Item(position, key, chosen_id, self.category_id, path, name, self.regions, proposals)

    def _proposals(self, image: Image) -> Proposals:
        proposals = self.selection(image)
        labelled = self.sizes and self.sizes[image.entry.position]
        if not labelled or labelled == proposals.size:
            return proposals
        other = "stored" if self.selection.orientation == "upright" else "upright"
        turned = replace(self.selection, orientation=other)(image)
        if labelled != turned.size:
            sizes = (f"{width}x{height}" for height, width in (proposals.size, labelled))
            raise RegionmillError(f"{image.entry.key}: is {', but in the truth '.join(sizes)}")
        return turned

    def items(self, store: Store, shard: int, rows: list[bytes]) -> Iterator[Item]:
        """A shard's items, one at a time. Each adds its line of the index to `rows`."""
        for image in store.shard(shard):
            if (item := self.item(store, image)) is not None:
                named = {"name": item.name} if item.name else {}
                rows.append(index.line(key=item.key, image_id=item.image_id, **named))
                yield item


def _no_proposals() -> Proposals:
    pixel = LabelMap.stretched(np.zeros((1, 1)), (1, 1))
    return Proposals(pixel, np.zeros((0, 1), np.uint8), np.zeros(0))


def with_ids(job: Job, store: Store, truth: Location | None, ids: str) -> Job:
    """The job, with the image ids and the category that its consumer will look for."""
    if ids not in names.IDS or (truth is not None and ids != "store"):
        raise RegionmillError(f"give --truth, or --ids as one of {', '.join(names.IDS)}")
    if truth is not None:
        opened = open_truth(truth)
        if opened.ids is None:
            raise files.refusal(opened.url, "has no image ids: an export's truth is a COCO file")
        matched = match(opened, store.keys).indices.tolist()
        truth_ids = [opened.ids[at] if at >= 0 else None for at in matched]
        labels = (cast(CocoLabel, opened.label(at)) if at >= 0 else None for at in matched)
        sizes = [label.image.size if label else None for label in labels]
        return replace(job, category_id=opened.category_id, ids=truth_ids, sizes=sizes)
    if ids == "store":
        return job
    stems = [names.stem_id(store.origin, key, ids == "digits") for key in store.keys]
    _refuse_repeats(store, names.repeated(stems), f"the same id under --ids {ids}")
    return replace(job, ids=stems)


def with_names(job: Job, store: Store) -> Job:
    """The job, once it is sure that no two images go by one name."""

    def repeats(job: Job) -> list[int]:
        found = (job.name(store, position, key) for position, key in enumerate(store.keys))
        # A folder may be on, or be copied to, a disk that ignores letter case.
        return names.repeated(map(str.casefold, found) if job.layout.per_image else found)

    if job.format == "mmdet":
        what = "the same last folder and file name, by which MMDetection looks images up"
        _refuse_repeats(store, repeats(job), what)
    elif job.layout.per_image and (clashing := repeats(job)):
        job = replace(job, clashing=frozenset(clashing))
        _refuse_repeats(store, repeats(job), "the same file in this export")
    return job


def _refuse_repeats(store: Store, positions: Sequence[int], what: str) -> None:
    if positions:
        first, second = (store.keys[position] for position in sorted(positions[:2]))
        raise files.refusal(store.url, f"{first} and {second} would have {what}")
