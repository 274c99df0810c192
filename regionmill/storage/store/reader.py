"""`regionmill.open`: a store's proposals, by position or by key."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.sources import Classes, Origin
from regionmill.storage.store.image import Image, record_of
from regionmill.storage.store.keys import Keys, ListReader
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.records import DATA_ARRAYS, Entry, ImageId, Info, Record, Status
from regionmill.storage.store.rows import Row
from regionmill.storage.store.runs import named_logs, read_logs
from regionmill.storage.store.shards import Shards

if TYPE_CHECKING:  # it loads Numba, which `status` and `merge` can do without
    from regionmill.regions.proposals import Proposals

Index = SupportsIndex | str


class UnknownKey(RegionmillError, KeyError):
    """No image has this key."""

    __str__ = RegionmillError.__str__  # KeyError would put the message in quotes


class Store:
    """The proposals of a list of images, by position or by key.

    A store holds no open file, so it may be pickled or forked, and read during a run. It keeps the
    list of images that it was opened with: open it again to see an update.

    Parameters
    ----------
    url, root
        As for `regionmill.open`.

    Attributes
    ----------
    keys : sequence of str
        The images' names in the source, by position.
    settings : dict
        What the store was made with: every field of `regionmill.Settings`.
    category_id : int or str
        The category that COCO results get.
    shard_count : int
        The number of shards, which `shard` reads one at a time.

    Examples
    --------
    >>> store = regionmill.open("photos.zarr")
    >>> boxes = store["cats/1.jpg"][:100].boxes
    >>> for key, proposals in zip(store.keys, store):
    ...     print(key, len(proposals))
    """

    def __init__(self, url: Location, root: Location | None = None) -> None:
        self.url = files.normalize(url)
        manifest = Manifest.read(self.url)
        if manifest is None:
            raise files.refusal(self.url, "no store here")
        self.manifest = manifest
        self.shards = Shards(self.url, manifest)
        self.listed = ListReader(self.url, manifest)
        self.keys = Keys(self.listed)
        self.settings: dict[str, Any] = manifest.settings
        self.category_id = manifest.category_id
        self.shard_size = manifest.shard_size
        self.shard_count = manifest.shard_count
        self._root = None if root is None else files.normalize(root)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Index) -> Proposals:
        """Return an image's proposals, whose masks are read on first use.

        An image that an update has yet to search again gives its earlier proposals.

        Raises
        ------
        RegionmillError
            If the image failed or is not done yet, with the cause, or if the store is damaged.
        KeyError, IndexError
            If there is no such image.
        """
        position = self.position(index)
        row = int(self.listed.rows_of(position))
        result = self._result(row)
        if result.info.status == Status.PENDING and self.manifest.removed:
            replaced = self.listed.entries(row, row + 1)["replaces"].item()
            if replaced >= 0:
                row, result = replaced, self._result(replaced)
        if result.info.status != Status.OK:
            return self.image(position).proposals  # which raises, with the key and the cause
        return self.shards.proposals(row, result)

    def __iter__(self) -> Iterator[Proposals]:
        for shard in range(self.shard_count):
            for image in self.shard(shard):
                yield image.proposals if image.record.ok else self[image.entry.position]

    def __contains__(self, key: object) -> bool:
        return key in self.keys

    def __repr__(self) -> str:
        method = self.settings["method"]
        return f"<Store {files.redact(self.url)}: {len(self):,} images, method {method}>"

    @cached_property
    def origin(self) -> Origin:
        """Where the images are: at `root`, or else where the latest run found them."""
        origin = Origin(**self.manifest.origin)
        if self._root is not None:
            return origin.moved(self._root)
        if not files.is_local(origin.root):
            return origin
        remote_roots = []  # for when no local one is left
        for _, log in named_logs(self.url):
            if not files.is_local(log.root):
                remote_roots.append(log.root)
            elif files.exists(log.root):
                return replace(origin, root=log.root)
        if remote_roots and not files.exists(origin.root):
            return replace(origin, root=remote_roots[0])
        return origin

    @property
    def ids(self) -> list[ImageId]:
        """Every image's id, by position."""
        by_row = self.listed.ids(0, self.listed.entries())
        return [by_row[row] for row in self.live_rows().tolist()]

    @property
    def classes(self) -> Classes | None:
        """The class labels that came with the images, by position, if the source had any."""
        if self.manifest.classes is None:
            return None
        by_row = self.listed.entries()["class"]
        return Classes(self.manifest.classes, by_row[self.live_rows()].astype(np.int32))

    def position(self, index: Index) -> int:
        """Return the position of a key, or of a position that may count from the end."""
        if isinstance(index, str):
            found = self.keys.find(index)
            if found is None:
                raise UnknownKey(
                    f"{files.redact(self.url)}: no image has the key {files.redact(index)!r}; "
                    f"its first key is {self.keys[0]!r}"
                )
            return found
        position, count = operator.index(index), len(self)
        if not -count <= position < count:
            raise IndexError(f"no image {position} in a store of {count}")
        return position % count

    def entry(self, index: Index) -> Entry:
        """Return an image's `position`, `key`, `image_id`, and `span` in its archive."""
        position = self.position(index)
        return self.keys.entries(position, position + 1)[0]

    def record(self, index: Index) -> Record:
        """Return an image's `status`, `cause`, `size`, `exif`, `count` and `checksum`."""
        return record_of(self._result(int(self.listed.rows_of(self.position(index)))))

    def image(self, index: Index | Entry, masks: bool = False) -> Image:
        """Return an image's `entry`, `record` and `proposals`, also if it failed.

        With `masks`, its boxes and masks are fetched now and side by side, not on first use. An
        `Entry` in place of the index spares reading it again.
        """
        entry = index if isinstance(index, Entry) else self.entry(index)
        row = int(self.listed.rows_of(entry.position))
        result = self._result(row)
        if masks and result.info.status == Status.OK:
            found = self.shards.each(lambda a: self.shards.chunks(a, row, result.info), DATA_ARRAYS)
            result.chunks.update(zip(DATA_ARRAYS, found, strict=True))
        return Image(entry, record_of(result), self.origin, self.shards, row, result)

    def image_bytes(self, index: Index) -> bytes:
        """Return the image's file from the source. Raises `RegionmillError` if it has changed."""
        return self.image(index).read()

    def shard(self, shard: int, masks: bool = True) -> list[Image]:
        """Return a shard's images, failed and unfinished ones too, from one read of each file.

        Without `masks`, an image's masks are read only if they are used.
        """
        positions = self.positions(shard)
        if not positions:
            return []
        entries = self.keys.entries(positions.start, positions.stop)
        results = self.shards.rows(shard, DATA_ARRAYS if masks else ["boxes"])
        images = []
        for entry, place in zip(entries, self.places(shard), strict=True):
            row, result = shard * self.shard_size + place, results[place]
            images.append(Image(entry, record_of(result), self.origin, self.shards, row, result))
        return images

    def positions(self, shard: int) -> range:
        """Return the positions of a shard's images. After an update there may be few, or none."""
        rows = self.manifest.rows(shard)
        return range(self.listed.positions_of(rows.start), self.listed.positions_of(rows.stop))

    def places(self, shard: int) -> list[int]:
        """Return the row of each of a shard's images, counted from the start of the shard."""
        rows = self.listed.rows_of(np.array(self.positions(shard), np.int64))
        return (rows % self.shard_size).tolist()

    def shard_of(self, positions: np.ndarray) -> np.ndarray:
        """Return the shard of each position."""
        return self.listed.rows_of(positions) // self.shard_size

    def live_rows(self) -> np.ndarray:
        """Return each image's row in the Zarr arrays, by position."""
        return self.listed.rows_of(np.arange(len(self)))

    def statuses(self) -> np.ndarray:
        """Return every image's status, uint8 (n,): 0 not done, 1 done, and higher if it failed."""
        return self.shards.outcomes()["status"].astype(np.uint8)[self.live_rows()]

    def failures(self, statuses: np.ndarray | None = None) -> dict[str, str]:
        """Return the cause for each key that failed. Pass `statuses` if you have them already."""
        statuses = self.statuses() if statuses is None else statuses
        shards = np.unique(self.shard_of(np.flatnonzero(statuses > Status.OK)))
        failures: dict[str, str] = {}
        for of_shard in self.shards.each(self.shard_failures, shards.tolist()):
            failures |= of_shard
        return failures

    def shard_failures(self, shard: int) -> dict[str, str]:
        """Return the cause for each key of a shard that failed."""
        positions = self.positions(shard)
        keys = self.keys[positions.start : positions.stop]
        places = self.places(shard)
        causes = self.shards.causes(shard, self.shards.info(shard))
        return {key: causes[at] for key, at in zip(keys, places, strict=True) if causes[at]}

    def stage_seconds(self) -> dict[str, float]:
        """Return the mean seconds that an image spent in each stage, over all runs."""
        logs = read_logs(self.url)
        images = sum(log.timed_images for log in logs)
        seconds: Counter[str] = Counter()
        for log in logs:
            seconds.update(log.stage_seconds)
        return {stage: total / images for stage, total in seconds.items()} if images else {}

    def versions(self) -> dict[str, list[str]]:
        """Return the versions of each library that the runs searched with, the earliest first."""
        found: dict[str, list[str]] = {}
        for log in read_logs(self.url):
            for library, versions in log.versions.items():
                found[library] = list(dict.fromkeys([*found.get(library, []), *versions]))
        return found

    def _result(self, row: int) -> Row:
        """Return a row's `info` and cause, with no chunks read."""
        shard, place = divmod(row, self.shard_size)
        table = self.shards.info(shard)
        info = Info(*table[place].tolist())
        cause = self.shards.causes(shard, table)[place] if info.status > Status.OK else ""
        return Row(info, {}, cause)


def open(url: Location, root: Location | None = None) -> Store:
    """Open a store that `regionmill.run` or `regionmill.merge` wrote.

    Parameters
    ----------
    url : str or path
        A path, or an fsspec URL such as `s3://bucket/photos.zarr`.
    root : str or path, optional
        Where the images are, if they have moved.

    Returns
    -------
    Store

    Raises
    ------
    RegionmillError
        If there is no store there, its metadata is damaged, or its format is a later release's.

    Examples
    --------
    >>> store = regionmill.open("photos.zarr")
    >>> mask = store[0].mask(0)
    """
    return Store(url, root)
