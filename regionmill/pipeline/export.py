"""Write a store's proposals in a format that another tool reads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial as bind
from typing import Any

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.selection import Selection, finished_positions
from regionmill.pipeline.shards import map_shards
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage import files, paths
from regionmill.storage.exports import index, names, sections, space
from regionmill.storage.exports.formats import FORMATS, Format, Item
from regionmill.storage.store.reader import Image, Location, Store
from regionmill.storage.truth import match, open_truth

_SAMPLED = 12  # images encoded for the size estimate
_BLOCK = 4096  # the least that a file takes on most disks


def export(
    store: Store | Location,
    out: Location,
    format: str = "coco",
    *,
    top_k: int | None = None,
    orientation: str | None = None,
    truth: Location | None = None,
    ids: str = "store",
    regions: int = 16,
    partial: bool = False,
    workers: int | None = None,
    progress: bool = True,
    **filters: float | None,
) -> None:
    """Export to the file `out`, or to that folder for "sa1b" and "labelmap".

    orientation: "stored" or "upright", in place of the frame that the format's consumers use.
    truth: a COCO file; its images alone are exported, under its image and category ids.
    ids: "store", or "stem" or "digits" to take each id from the image's file name.
    regions: the most that a label map has.
    partial: export the finished part of an unfinished store.
    """
    if format not in FORMATS:
        raise RegionmillError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    store = store if isinstance(store, Store) else Store(store)
    say: Callable[[str], None] = bind(print, flush=True) if progress else lambda _line: None
    layout, url = FORMATS[format], files.normalize(out)
    selection = Selection.of(store, top_k, filters, orientation or layout.orientation)
    about = {
        "format": format,
        "store": files.redact(store.url),
        "list_digest": store.manifest.list_digest,
        "orientation": selection.orientation,
        "top_k": selection.top_k,
        "filters": selection.filters,
    }
    index.claim(url, layout.per_image, about)
    positions, others = finished_positions(store, partial, "--partial")
    job = _named(_identified(_Job(format, url, selection, regions), store, truth, ids), store)

    say(space.require(url, _estimate(job, store, positions)))
    each_shard = bind(map_shards, store, description="export", workers=workers, progress=progress)
    with paths.refusing(url):
        (_write_folder if layout.per_image else _write_file)(job, about, each_shard)

    where = files.redact(index.location(url, layout.per_image))
    say(f"Wrote {files.redact(url)}, in the {selection.orientation} frame. Keys and ids: {where}")
    if others:
        say(f"{'Empty' if layout.lists_failed else 'No'} entries: {others}")
    if job.ids and (unlabelled := job.ids.count(None)):
        say(f"Left out {unlabelled:,} images that the truth does not list")
    if format == "detectron2" and store.origin.kind == "voc" and job.ids is None:
        say("Ids are positions. For VOC, Detectron2 needs --ids stem, and wetectron --ids digits")


@dataclass(frozen=True)
class _Job:
    """What a worker needs to export any shard."""

    format: str
    out: str
    selection: Selection
    regions: int
    category_id: int = 1
    ids: Sequence[int | str | None] | None = None  # in place of the store's; None leaves one out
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
        proposals = self.selection(image) if image.record.ok else _no_proposals()
        path, name = store.origin.path(key), self.name(store, position, key)
        return Item(position, key, chosen_id, self.category_id, path, name, self.regions, proposals)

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


def _identified(job: _Job, store: Store, truth: Location | None, ids: str) -> _Job:
    """The job, with the image ids and the category that its consumer will look for."""
    if ids not in names.IDS or (truth is not None and ids != "store"):
        raise RegionmillError(f"give --truth, or --ids as one of {', '.join(names.IDS)}")
    if truth is not None:
        opened = open_truth(truth)
        if opened.ids is None:
            raise paths.refusal(opened.url, "has no image ids: an export's truth is a COCO file")
        matched = match(opened, store.keys).indices.tolist()
        truth_ids = [opened.ids[at] if at >= 0 else None for at in matched]
        return replace(job, category_id=opened.category_id, ids=truth_ids)
    if ids == "store":
        return replace(job, category_id=store.category_id)
    stems = [names.stem_id(store.origin, key, ids == "digits") for key in store.keys]
    _refuse_repeats(store, names.repeated(stems), f"the same id under --ids {ids}")
    return replace(job, category_id=store.category_id, ids=stems)


def _named(job: _Job, store: Store) -> _Job:
    """The job, once it is sure that no two images go by one name."""

    def repeats(job: _Job) -> list[int]:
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
        raise paths.refusal(store.url, f"{first} and {second} would have {what}")


def _estimate(job: _Job, store: Store, positions: np.ndarray) -> int:
    if job.ids is not None:
        positions = positions[[job.ids[position] is not None for position in positions.tolist()]]
    block = _BLOCK if job.layout.per_image else 1
    sampled = positions[:: max(1, len(positions) // _SAMPLED)].tolist()
    items = filter(None, (job.item(store, store.image(position)) for position in sampled))
    sizes = [-(-sum(map(len, job.layout.pieces(item))) // block) * block for item in items]
    return sum(sizes) * len(positions) // max(len(sizes), 1)


def _write_file(job: _Job, about: dict[str, Any], each_shard: Any) -> None:
    layout = job.layout

    def spool(store: Store, shard: int) -> bytes:
        rows: list[bytes] = []
        pieces = map(job.layout.pieces, job.items(store, shard, rows))
        with paths.refusing(job.out):
            sections.spool(scratch, shard, pieces, len(layout.joints) - 1, layout.separator)
        return b"".join(rows)

    def spooled() -> Iterator[int]:
        for shard, rows in enumerate(results):
            listing.write(rows)
            yield shard

    with (
        sections.scratch_for(job.out) as scratch,
        files.atomic(index.location(job.out, False)) as listing,
        files.atomic(job.out) as file,
        closing(each_shard(spool)) as results,
    ):
        listing.write(index.header(about, finished=True))
        sections.join(file, scratch, spooled(), layout.joints, layout.separator)


def _write_folder(job: _Job, about: dict[str, Any], each_shard: Any) -> None:
    def write(store: Store, shard: int) -> bytes:
        rows: list[bytes] = []
        for item in job.items(store, shard, rows):
            files.write(files.join(job.out, item.name), *job.layout.pieces(item))
        return b"".join(rows)

    url = index.location(job.out, True)
    files.write(url, index.header(about, finished=False))
    with files.atomic(url) as listing, closing(each_shard(write)) as results:
        listing.write(index.header(about, finished=True))
        for rows in results:
            listing.write(rows)
