"""A worker's part of an export: read some shards, and encode their images."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.export_plan import ExportPlan
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage import files
from regionmill.storage.exports import index, opencv, pictures
from regionmill.storage.exports.formats import CROPS_TAR, FileFormat, FolderFormat
from regionmill.storage.exports.items import Item, NamedFile
from regionmill.storage.exports.sections import Part
from regionmill.storage.store.image import Image
from regionmill.storage.store.selection import read_files
from regionmill.storage.threads import map_ahead

_SHARDS_AHEAD = 4
_LOCAL_WRITERS, _REMOTE_WRITERS = 4, 32  # threads
# The size estimate encodes this many images, or stops once they have this many bytes.
_SAMPLED_IMAGES, _SAMPLED_BYTES = 12, 16 << 20
# Past this many pixels, it also stops at this share of the job, since one core does all of it.
_SAMPLED_PIXELS, _SAMPLED_SHARE = 20_000_000, 0.05


@dataclass
class Counts:
    """How much has been exported."""

    images: int = 0
    proposals: int = 0


class Exported(NamedTuple):
    """What a worker has made of some images."""

    rows: bytes  # their lines of the index
    counts: Counts
    parts: Sequence[Part] = ()  # their share of a single file; a folder's files are written already


class _Done:
    """Collects the index's rows, and the counts, as the items are encoded."""

    def __init__(self, plan: ExportPlan) -> None:
        self._orientation = plan.selection.orientation
        self._counts = Counts()
        self.rows: list[index.Row] = []

    def add(self, item: Item, **fields: Any) -> None:
        """Note an item. `fields` are set in its row."""
        row = index.Row(item.key, item.image_id, item.orientation, item.exif, item.name)
        self.rows.append(row._replace(**fields))
        self._counts.images += 1
        self._counts.proposals += len(item.proposals)

    def result(self, parts: Sequence[Part] = ()) -> Exported:
        lines = b"".join(row.line(self._orientation) for row in self.rows)
        return Exported(lines, self._counts, parts)


def export_shards(plan: ExportPlan, scratch: str | None, shards: Sequence[int]) -> list[Exported]:
    """Export some shards, reading the next ones meanwhile.

    `scratch` is a folder that the client can read too, if there is one.
    """

    def read(shard: int) -> list[Image]:
        return plan.store.shard(shard, masks=plan.needs_masks)

    if plan.is_folder and not files.exists(index.location(plan.out, is_folder=True)):
        raise files.refusal(plan.out, "a worker cannot see this folder: export to shared storage")
    by_shard = (_items(plan, images) for images in map_ahead(read, shards, _SHARDS_AHEAD))
    with files.refusing(plan.out):
        if isinstance(plan.format, FileFormat):
            return [_encode_parts(plan, plan.format, items, scratch) for items in by_shard]
        if plan.options.tars:
            return [_write_tar(plan, items) for items in by_shard]
        # As one stream, so that no shard waits for the last uploads of the one before.
        return [_write_files(plan, plan.format, chain.from_iterable(by_shard))]


def estimate_bytes(plan: ExportPlan, positions: np.ndarray) -> int:
    """Return the size of the export of the images at `positions`, by encoding a few of them."""
    step = max(1, math.ceil(len(positions) / _SAMPLED_IMAGES))
    sampled = positions[::step].tolist()
    images = map_ahead(lambda at: plan.store.image(at, masks=True), sampled, _SAMPLED_IMAGES)
    format = CROPS_TAR if plan.options.tars else plan.format

    count = size = pixels = 0
    for item in _items(plan, list(images)):
        count += 1
        size += format.size(item, plan.options)
        pixels += math.prod(item.proposals.size)
        is_slow = pixels > _SAMPLED_PIXELS and count >= _SAMPLED_SHARE * len(positions)
        if is_slow or size > _SAMPLED_BYTES:
            break
    return size * len(positions) // max(count, 1)


def _encode_parts(
    plan: ExportPlan, format: FileFormat, items: Iterable[Item], scratch: str | None
) -> Exported:
    done = _Done(plan)

    def noted() -> Iterator[Item]:
        for item in items:
            done.add(item)
            yield item

    return done.result(format.parts(noted(), plan.options, scratch))


def _write_tar(plan: ExportPlan, items: Iterator[Item]) -> Exported:
    """Write one shard's crops straight into its tar. A shard without images has none."""
    done = _Done(plan)
    first = next(items, None)
    if first is None:
        return done.result()
    with files.atomic(files.join(plan.out, first.name)) as file:
        for item in chain([first], items):
            done.add(item)
            for (members,) in pictures.crop_members([item], plan.options):
                file.write(members)
        file.write(pictures.TAR_END)
        file.flush()
        done.rows[0] = done.rows[0]._replace(checksums=(index.checksum(file.name),))
    return done.result()


def _write_files(plan: ExportPlan, format: FolderFormat, items: Iterable[Item]) -> Exported:
    """Write the items' files, in threads, while the next ones are encoded."""
    done = _Done(plan)

    def encoded() -> Iterator[NamedFile]:
        for item in items:
            names, checksums = [], []
            for name, data in format.encode(item, plan.options):
                names.append(name)
                checksums.append(zlib.crc32(data))
                yield name, data
            main = names.pop(0) if item.name in names else ""  # crops have no main file
            done.add(item, name=main, files=tuple(names), checksums=tuple(checksums))

    def write(file: NamedFile) -> str:
        name, data = file
        url = files.join(plan.out, name)
        files.write(url, data, synced=False)
        return url

    threads = _LOCAL_WRITERS if files.is_local(plan.out) else _REMOTE_WRITERS
    files.sync(list(map_ahead(write, encoded(), threads)))  # before the index calls them finished
    return done.result()


def _items(plan: ExportPlan, images: Sequence[Image]) -> Iterator[Item]:
    """Yield an item for each of `images` that is to be exported."""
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
    """Return the proposals and their frame: `orientation`, unless the truth has the other."""
    if not image.record.ok:
        pixel = LabelMap.stretched(np.zeros((1, 1)), (1, 1))
        return Proposals(pixel, np.zeros((0, 1), np.uint8), np.zeros(0)), orientation

    exif = image.record.exif
    proposals = plan.selection(image).reoriented(exif, plan.selection.orientation, orientation)
    labelled = None if plan.sizes is None else plan.sizes[image.entry.position]
    if labelled is None or labelled == proposals.size:
        return proposals, orientation

    other = "stored" if orientation == "upright" else "upright"
    turned = proposals.reoriented(exif, orientation, other)
    if labelled != turned.size:
        own, stated = (f"{width}x{height}" for height, width in (proposals.size, labelled))
        raise RegionmillError(f"{image.entry.key}: is {own}, but in the truth {stated}")
    return turned, other


def _unturned_by_opencv(plan: ExportPlan, images: Sequence[Image]) -> set[str]:
    """Return the keys of the photos whose orientation `cv2.imread` ignores."""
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
