"""A worker's part of an export: read some shards, and encode their images."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.export_plan import ExportPlan
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage import files
from regionmill.storage.exports import index, opencv
from regionmill.storage.exports.formats import CROPS_TAR, FileFormat, FolderFormat
from regionmill.storage.exports.items import Item
from regionmill.storage.exports.sections import Part
from regionmill.storage.store.image import Image
from regionmill.storage.store.selection import read_files
from regionmill.storage.threads import map_ahead

_SHARDS_AHEAD = 4
_WRITING_THREADS = 16
_SAMPLED_IMAGES, _SAMPLED_BYTES = 12, 16 << 20  # for the size estimate
_DISK_BLOCK = 4096  # the least that a file takes on most disks


class Exported(NamedTuple):
    """What became of one shard."""

    rows: bytes  # its lines of the index
    parts: Sequence[Part] = ()  # its share of a single file; a folder's files are written already


def export_shards(plan: ExportPlan, scratch: str | None, shards: Sequence[int]) -> list[Exported]:
    """Export some shards, reading the next ones meanwhile.

    `scratch` is a folder that the client can read too, if there is one.
    """

    def read(shard: int) -> list[Image]:
        return plan.store.shard(shard, masks=plan.needs_masks)

    if plan.is_folder and not files.exists(index.location(plan.out, is_folder=True)):
        raise files.refusal(plan.out, "a worker cannot see this folder: export to shared storage")
    read_ahead = map_ahead(read, shards, _SHARDS_AHEAD)
    with files.refusing(plan.out):
        return [_export_items(plan, _items(plan, images), scratch) for images in read_ahead]


def estimate_bytes(plan: ExportPlan, positions: np.ndarray) -> int:
    """The size of the export of the images at `positions`, judged by encoding a few of them."""
    sampled = positions[:: max(1, len(positions) // _SAMPLED_IMAGES)].tolist()
    images = map_ahead(lambda at: plan.store.image(at, masks=True), sampled, _SAMPLED_IMAGES)
    sizes: list[int] = []
    for item in _items(plan, list(images)):
        sizes.append(_encoded_bytes(plan, item))
        if sum(sizes) > _SAMPLED_BYTES:
            break
    return sum(sizes) * len(positions) // max(len(sizes), 1)


def _encoded_bytes(plan: ExportPlan, item: Item) -> int:
    if isinstance(plan.format, FileFormat):
        return plan.format.size(item, plan.options)
    if plan.options.tars:
        return CROPS_TAR.size(item, plan.options)
    contents = plan.format.encode(item, plan.options).values()
    return sum(-(-len(data) // _DISK_BLOCK) * _DISK_BLOCK for data in contents)


def _export_items(plan: ExportPlan, items: Iterable[Item], scratch: str | None) -> Exported:
    rows: list[index.Row] = []

    def noted() -> Iterator[Item]:
        for item in items:
            rows.append(_row(item))
            yield item

    parts: Sequence[Part] = ()
    if isinstance(plan.format, FileFormat):
        parts = plan.format.encode(noted(), plan.options, scratch)
    elif plan.options.tars:
        members = CROPS_TAR.encode(noted(), plan.options, None)
        if rows:
            with files.atomic(files.join(plan.out, rows[0].name)) as file:
                CROPS_TAR.assemble(file, [members], plan.options, None)
    else:
        rows = _write_files(plan, plan.format, items)
    return Exported(b"".join(row.line(plan.selection.orientation) for row in rows), parts)


def _write_files(plan: ExportPlan, format: FolderFormat, items: Iterable[Item]) -> list[index.Row]:
    """Write the items' files, in threads, while the next ones are encoded."""
    rows = []

    def encoded() -> Iterator[tuple[str, bytes]]:
        for item in items:
            contents = format.encode(item, plan.options)
            main = item.name if item.name in contents else ""
            others = tuple(name for name in contents if name != main)
            rows.append(_row(item)._replace(name=main, files=others))
            yield from contents.items()

    def write(file: tuple[str, bytes]) -> None:
        name, data = file
        files.write(files.join(plan.out, name), data)

    for _ in map_ahead(write, encoded(), _WRITING_THREADS):
        pass
    return rows


def _row(item: Item) -> index.Row:
    return index.Row(item.key, item.image_id, item.orientation, item.exif, item.name)


def _items(plan: ExportPlan, images: Sequence[Image]) -> Iterator[Item]:
    """The items of those of `images` that are to be exported, one at a time."""
    listed = [image for image in images if image.record.ok or plan.format.lists_failed]
    if plan.ids is not None:
        listed = [image for image in listed if plan.ids[image.entry.position] is not None]
    contents = read_files(plan.store, listed) if plan.format.needs_images else repeat(b"")
    unturned = _unturned_by_opencv(plan, listed) if plan.as_opencv_reads else set()

    for image, data in zip(listed, contents, strict=False):
        position, key, image_id, _ = image.entry
        wanted = "stored" if key in unturned else plan.selection.orientation
        proposals, orientation = _proposals(plan, image, wanted)
        yield Item(
            position=position,
            key=key,
            image_id=image_id if plan.ids is None else plan.ids[position],  # type: ignore[arg-type]
            file_name=plan.store.origin.path(key),
            name=plan.name(position, key),
            proposals=proposals,
            orientation=orientation,
            exif=image.record.exif,
            data=data,
        )


def _proposals(plan: ExportPlan, image: Image, orientation: str) -> tuple[Proposals, str]:
    """An image's proposals and their frame: `orientation`, unless only the other fits the truth."""
    if not image.record.ok:
        pixel = LabelMap.stretched(np.zeros((1, 1)), (1, 1))
        return Proposals(pixel, np.zeros((0, 1), np.uint8), np.zeros(0)), orientation

    exif = image.record.exif
    proposals = plan.selection(image).reoriented(exif, plan.selection.orientation, orientation)
    labelled = plan.sizes and plan.sizes[image.entry.position]
    if not labelled or labelled == proposals.size:
        return proposals, orientation

    other = "stored" if orientation == "upright" else "upright"
    turned = proposals.reoriented(exif, orientation, other)
    if labelled != turned.size:
        own, stated = (f"{width}x{height}" for height, width in (proposals.size, labelled))
        raise RegionmillError(f"{image.entry.key}: is {own}, but in the truth {stated}")
    return turned, other


def _unturned_by_opencv(plan: ExportPlan, images: Sequence[Image]) -> set[str]:
    """The keys of the photos whose orientation `cv2.imread` ignores."""
    turned = [image for image in images if image.record.ok and image.record.exif != 1]
    keys = [image.entry.key for image in turned]
    contents = plan.store.origin.read_many(keys, [image.entry.span for image in turned])
    unturned = set()
    for key, data in zip(keys, contents, strict=True):
        if isinstance(data, OSError):  # the export says that the images cannot be reached
            is_turned = files.extension(key) != ".avif"
        else:
            is_turned = opencv.turns(data)
        if not is_turned:
            unturned.add(key)
    return unturned
