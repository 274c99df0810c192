"""`regionmill.open`: a store's proposals, by position or by key."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, SupportsIndex

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.sources import Origin
from regionmill.storage.store.arrays import Chunks
from regionmill.storage.store.keys import Keys
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.records import (
    BOX_COLUMNS,
    Entry,
    Info,
    Record,
    Status,
    image_checksum,
)
from regionmill.storage.store.runs import read_logs
from regionmill.storage.store.shards import Shards

Index = SupportsIndex | str


class NoProposals(RegionmillError):
    """The image failed, or its turn has not come."""


class UnknownKey(RegionmillError, KeyError):
    """No image has this key."""

    __str__ = RegionmillError.__str__  # KeyError would put the message in quotes


@dataclass(frozen=True)
class Image:
    """All that a store holds about one image."""

    entry: Entry
    record: Record
    _store: Store = field(repr=False)
    _info: Info = field(repr=False)
    _chunks: Mapping[str, Chunks] = field(repr=False)  # empty where they are still to be read

    @property
    def proposals(self) -> Proposals:
        """The proposals, decoded anew. `NoProposals` gives the cause if there are none."""
        self._require_ok()
        return _proposals(self._store.shards, self.entry.position, self._info, self._chunks)

    def read(self) -> bytes:
        """The image file from the source, unless it has changed since its proposals were made."""
        self._require_ok()
        origin = self._store.origin
        try:
            return self.checked(origin.read(self.entry.key, self.entry.span))
        except OSError as error:
            raise RegionmillError(
                f"{files.redact(origin.url(self.entry.key))}: {files.describe(error)}; "
                "if the images have moved, give their new root"
            ) from None

    def checked(self, data: bytes) -> bytes:
        """`data`, if it is the file that the proposals were made from."""
        if image_checksum(data) != self.record.checksum:
            raise RegionmillError(
                f"{self.entry.key} in {files.redact(self._store.origin.root)}: "
                "has changed since its proposals were made"
            )
        return data

    def _require_ok(self) -> None:
        if not self.record.ok:
            cause = self.record.cause or "not done yet; repeat `regionmill run` to finish the store"
            raise NoProposals(f"{self.entry.key} in {files.redact(self._store.url)}: {cause}")


class Store:
    """The proposals of a list of images.

    `store[0]` and `store["n01440764/a.JPEG"]` are Proposals, whose masks are read on first use.
    A Store holds no open file, so it may be pickled or forked, and read during a run.
    """

    def __init__(self, url: Location, root: Location | None = None) -> None:
        self.url = files.normalize(url)
        manifest = Manifest.read(self.url)
        if manifest is None:
            raise RegionmillError(f"{files.redact(self.url)}: no store here")
        self.manifest = manifest
        self.shards = Shards(self.url, manifest)
        self.keys = Keys(self.shards)
        self.settings: dict[str, Any] = manifest.settings
        self.category_id = manifest.category_id
        self.shard_size = manifest.shard_size
        self.shard_count = manifest.shard_count
        self._root = None if root is None else files.normalize(root)

    def __len__(self) -> int:
        return self.manifest.count

    def __getitem__(self, index: Index) -> Proposals:
        position = self.position(index)
        shard, row = divmod(position, self.shard_size)
        info = Info(*self.shards.info(shard)[row].tolist())
        if info.status != Status.OK:
            return self.image(position).proposals
        return _proposals(self.shards, position, info, {})

    def __iter__(self) -> Iterator[Proposals]:
        for shard in range(self.shard_count):
            for image in self.shard(shard):
                yield image.proposals

    def __contains__(self, key: object) -> bool:
        return key in self.keys

    def __repr__(self) -> str:
        method = self.settings.get("method")
        return f"<Store {files.redact(self.url)}: {len(self):,} images, method {method}>"

    @cached_property
    def origin(self) -> Origin:
        """Where the images are: at `root`, at their first root, or at a later run's."""
        origin = Origin(**self.manifest.origin)
        if self._root is not None:
            return origin.moved(self._root)
        if files.is_local(origin.root) and not files.exists(origin.root):
            for log in reversed(read_logs(self.url)):
                if not files.is_local(log.root) or files.exists(log.root):
                    return replace(origin, root=log.root)
        return origin

    def position(self, index: Index) -> int:
        """The position of a key, or of a position that may count from the end."""
        if isinstance(index, str):
            if (found := self.keys.find(index)) is None:
                raise UnknownKey(
                    f"{files.redact(self.url)}: no image has the key {files.redact(index)!r}; "
                    f"its first key is {self.keys[0]!r}"
                )
            return found
        position, count = operator.index(index), self.manifest.count
        if not -count <= position < count:
            raise IndexError(f"no image {position} in a store of {count}")
        return position % count

    def entry(self, index: Index) -> Entry:
        position = self.position(index)
        return self.keys.entries(position, position + 1)[0]

    def record(self, index: Index) -> Record:
        return _record(*self._outcome(self.position(index)))

    def image(self, index: Index) -> Image:
        entry = self.entry(index)
        info, cause = self._outcome(entry.position)
        return Image(entry, _record(info, cause), self, info, {})

    def image_bytes(self, index: Index) -> bytes:
        """The image's file from the source, unless it has changed since its proposals were made."""
        return self.image(index).read()

    def positions(self, shard: int) -> range:
        return self.manifest.positions(shard)

    def shard_of(self, positions: np.ndarray) -> np.ndarray:
        return positions // self.shard_size

    @property
    def ids(self) -> list[int | str]:
        return [entry.image_id for entry in self.keys.entries(0, len(self))]

    def shard(self, shard: int, masks: bool = True) -> list[Image]:
        """A shard's images, failed and unfinished ones too, from one read of each of its files."""
        positions = self.manifest.positions(shard)
        entries = self.keys.entries(positions.start, positions.stop)
        return [
            Image(entry, _record(row.info, row.cause), self, row.info, row.chunks)
            for entry, row in zip(entries, self.shards.rows(shard), strict=True)
        ]

    def statuses(self) -> np.ndarray:
        """Every image's `Status`, as uint8."""
        statuses = np.zeros(len(self), np.uint8)
        marked = self.shards.marked()
        columns = self.shards.each(lambda s: self.shards.info(s)[:, 0].astype(np.uint8), marked)
        for shard, column in zip(marked, columns, strict=True):
            statuses[shard * self.shard_size :][: len(column)] = column
        return statuses

    def failures(self, statuses: np.ndarray | None = None) -> dict[str, str]:
        """The cause for each key that failed. Pass `statuses` if you have them already."""
        failed = np.flatnonzero((self.statuses() if statuses is None else statuses) > Status.OK)
        found = self.shards.each(self.shard_failures, np.unique(failed // self.shard_size).tolist())
        return {key: cause for failures in found for key, cause in failures.items()}

    def shard_failures(self, shard: int) -> dict[str, str]:
        keys = self.keys[shard * self.shard_size : (shard + 1) * self.shard_size]
        causes = self.shards.causes(shard, self.shards.info(shard))
        return {key: cause for key, cause in zip(keys, causes, strict=True) if cause}

    def stage_seconds(self) -> dict[str, float]:
        """The mean seconds that an image spent in each stage, over all runs."""
        logs = read_logs(self.url)
        images = sum(log.timed_images for log in logs)
        seconds: Counter[str] = Counter()
        for log in logs:
            seconds.update(log.stage_seconds)
        return {stage: total / images for stage, total in seconds.items()} if images else {}

    def _outcome(self, position: int) -> tuple[Info, str]:
        shard, row = divmod(position, self.shard_size)
        table = self.shards.info(shard)
        info = Info(*table[row].tolist())
        return info, self.shards.causes(shard, table)[row] if info.status > Status.OK else ""


def open(url: Location, root: Location | None = None) -> Store:
    """Open the store at a path or URL. `root` says where the images are, if they have moved."""
    return Store(url, root)


def _record(info: Info, cause: str) -> Record:
    size, checksum = (info.height, info.width), (info.image_bytes, info.image_crc32c)
    return Record(Status(info.status), cause, size, info.exif, info.proposals, checksum)


def _proposals(
    shards: Shards, position: int, info: Info, chunks: Mapping[str, Chunks]
) -> Proposals:
    values = shards.values("boxes", position, info, chunks.get("boxes"))
    table = values[: info.proposals * BOX_COLUMNS].reshape(-1, BOX_COLUMNS)
    boxes, scores, predicted = table[:, :4].astype(np.int32), table[:, 4].copy(), table[:, 5].copy()
    load = partial(_masks, shards, position, info, chunks)
    return Proposals.lazy((info.height, info.width), boxes, scores, predicted, load)


def _masks(
    shards: Shards, position: int, info: Info, chunks: Mapping[str, Chunks]
) -> tuple[LabelMap, np.ndarray]:
    def matrix(name: str, rows: int, columns: int) -> np.ndarray:
        values = shards.values(name, position, info, chunks.get(name))
        return values[: rows * columns].reshape(rows, columns)

    cells = matrix("labels", info.label_height, info.label_width)
    bits = matrix("bits", info.proposals, info.bits_width)
    return LabelMap.stretched(cells, (info.height, info.width)), bits
