"""Write a store's proposals in a format that another tool reads."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial as bind
from typing import Any

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.export_job import Job, with_ids, with_names
from regionmill.pipeline.shards import map_shards
from regionmill.storage import files
from regionmill.storage.exports import index, sections, space
from regionmill.storage.exports.formats import FORMATS
from regionmill.storage.store.reader import Location, Store
from regionmill.storage.store.selection import Selection, finished_positions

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
    truth: a COCO file; its images alone are exported, under its ids and in its frames.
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
    job = Job(format, url, selection, regions, store.category_id)
    job = with_names(with_ids(job, store, truth, ids), store)

    say(space.require(url, _estimate(job, store, positions)))
    each_shard = bind(map_shards, store, description="export", workers=workers, progress=progress)
    with files.refusing(url):
        (_write_folder if layout.per_image else _write_file)(job, about, each_shard)

    where = files.redact(index.location(url, layout.per_image))
    say(f"Wrote {files.redact(url)}. Keys and ids: {where}")
    if others:
        say(f"{'Empty' if layout.lists_failed else 'No'} entries: {others}")
    if job.ids and (unlabelled := job.ids.count(None)):
        say(f"Left out {unlabelled:,} images that the truth does not list")
    if format == "detectron2" and store.origin.kind == "voc" and job.ids is None:
        say("Ids are positions. For VOC, Detectron2 needs --ids stem, and wetectron --ids digits")


def _estimate(job: Job, store: Store, positions: np.ndarray) -> int:
    if job.ids is not None:
        positions = positions[[job.ids[position] is not None for position in positions.tolist()]]
    block = _BLOCK if job.layout.per_image else 1
    sampled = positions[:: max(1, len(positions) // _SAMPLED)].tolist()
    items = filter(None, (job.item(store, store.image(position)) for position in sampled))
    sizes = [-(-sum(map(len, job.layout.pieces(item))) // block) * block for item in items]
    return sum(sizes) * len(positions) // max(len(sizes), 1)


def _write_file(job: Job, about: dict[str, Any], each_shard: Any) -> None:
    layout = job.layout

    def spool(store: Store, shard: int) -> bytes:
        rows: list[bytes] = []
        pieces = map(job.layout.pieces, job.items(store, shard, rows))
        with files.refusing(job.out):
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


def _write_folder(job: Job, about: dict[str, Any], each_shard: Any) -> None:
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
