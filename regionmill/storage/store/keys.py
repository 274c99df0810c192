"""Read a store's list of images, in small blocks so that no process need hold all of it.

An image's *row* is its place in the arrays, and never changes. Its *position* is its place among
the rows that have not been removed. The two are equal until an update removes or replaces an image.

An update replaces the list's files with longer ones, perhaps with wider rows. So reads take the
width from the data, and a reader with an older manifest still finds its own rows.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import overload

import numpy as np

from regionmill.storage import files
from regionmill.storage.store import arrays
from regionmill.storage.store.arrays import Corrupt, Ranges
from regionmill.storage.store.layout import LIST_ARRAYS
from regionmill.storage.store.manifest import ROOT_FILE, Manifest
from regionmill.storage.store.records import ENTRY, ENTRY_COLUMNS, Entry, ImageId
from regionmill.storage.store.rows import row_texts
from regionmill.storage.store.shards import checking

KEYS_AT_ONCE = 16384
_SCANS_BEFORE_SORTING = 200  # sorting the keys' hashes costs about as much as so many scans


class ListReader:
    """The arrays that list the images, by row. Those of a remote store are fetched only once."""

    def __init__(self, url: str, manifest: Manifest) -> None:
        self.url, self.manifest = url, manifest
        self._fetched: dict[str, bytes] = {}
        self._scans = 0

    def __reduce__(self) -> tuple[type[ListReader], tuple[str, Manifest]]:
        return ListReader, (self.url, self.manifest)

    def keys(self, start: int, stop: int) -> list[str]:
        return self._texts("keys", start, stop)

    def entries(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return some rows of `entries`, or all, as an array of `ENTRY`."""
        stop = self.manifest.count if stop is None else stop
        table = np.full((stop - start, ENTRY_COLUMNS), -1, "<i8")
        filled = 0
        for block in self._blocks("entries", start, stop):
            rows, columns = block.shape
            table[filled : filled + rows, :columns] = block
            filled += rows
        return table.ravel().view(ENTRY)

    def ids(self, start: int, entries: np.ndarray) -> list[ImageId]:
        """Return the ids of the rows from `start` on, whose `entries` are given."""
        numbers: list[ImageId] = entries["id"].tolist()
        if "text_ids" not in self.manifest.arrays:
            return numbers
        texts = self._texts("text_ids", start, start + len(entries))
        return [json.loads(text) if text else n for text, n in zip(texts, numbers, strict=True)]

    def rows_with_hash_of(self, key: str) -> np.ndarray:
        """Return the rows that may hold a key. The first calls scan, and later ones bisect."""
        wanted = np.uint32(zlib.crc32(key.encode(errors="replace")))
        self._scans += 1
        if self._scans <= _SCANS_BEFORE_SORTING:
            return np.flatnonzero(self._hashes == wanted)
        start = self._hashes.searchsorted(wanted, "left", sorter=self._hash_order)
        stop = self._hashes.searchsorted(wanted, "right", sorter=self._hash_order)
        return self._hash_order[start:stop]

    @cached_property
    def _hashes(self) -> np.ndarray:
        return self._column("key_hashes")

    @cached_property
    def _hash_order(self) -> np.ndarray:
        return np.argsort(self._hashes)

    def removed_in(self) -> np.ndarray:
        """Return the revision that removed each row, or 0, as of the manifest's own revision."""
        if not self.manifest.removed:
            return np.zeros(self.manifest.count, np.uint32)
        revisions = self._column("removed")
        revisions[revisions > self.manifest.revision] = 0
        with checking(self._file("removed")):
            if np.count_nonzero(revisions) != self.manifest.removed:
                raise Corrupt("does not match the root metadata")
        return revisions

    @cached_property
    def _removed_rows(self) -> np.ndarray:
        if not self.manifest.removed:
            return np.empty(0, np.int64)
        return np.flatnonzero(self.removed_in())

    @cached_property
    def _live_before_removed(self) -> np.ndarray:
        """For each removed row, how many images precede it."""
        return self._removed_rows - np.arange(len(self._removed_rows))

    def rows_of(self, positions: np.ndarray | int) -> np.ndarray:
        """Return the row of each position."""
        return positions + self._live_before_removed.searchsorted(positions, "right")

    def positions_of(self, rows: np.ndarray | int) -> np.ndarray:
        """Return how many images precede each row: its position, unless it has been removed."""
        return rows - self._removed_rows.searchsorted(rows)

    def verify(self) -> None:
        """Check every byte of the list, and that each array has its metadata."""
        for name, array in self.manifest.arrays.items():
            if name in LIST_ARRAYS:
                with checking(self._file(name)) as url:
                    read = array.unpack(files.read(url))
                    for block in range(array.shard_rows // array.block_rows):
                        arrays.verify(array.fetch(read, block))
        self.removed_in()
        for name, array in self.manifest.arrays.items():
            with checking(f"{self.url}/{name}/{ROOT_FILE}") as url:
                try:
                    shape = json.loads(files.read(url))["shape"]
                except (KeyError, TypeError, ValueError):
                    raise Corrupt("is not an array's metadata") from None
                if shape != [self.manifest.count, array.width]:
                    raise Corrupt("does not match the root metadata")

    def _texts(self, name: str, start: int, stop: int) -> list[str]:
        return [text for block in self._blocks(name, start, stop) for text in row_texts(block)]

    def _blocks(self, name: str, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield the rows from `start` up to `stop`, a block at a time."""
        size = self.manifest.arrays[name].block_rows
        with self._opened(name) as read:
            for block in range(start // size, -(-stop // size)):
                rows = self._values(name, read, block).reshape(size, -1)
                yield rows[max(start - block * size, 0) : stop - block * size]

    def _column(self, name: str) -> np.ndarray:
        array, count = self.manifest.arrays[name], self.manifest.count
        with self._opened(name) as read:
            blocks = range(array.shard_rows // array.block_rows)
            values = np.concatenate([self._values(name, read, block) for block in blocks])
            if len(values) < count:
                raise Corrupt("is cut short")
        return values[:count]

    def _values(self, name: str, read: Ranges, block: int) -> np.ndarray:
        array = self.manifest.arrays[name]
        chunks = array.fetch(read, block)
        if not chunks:
            raise Corrupt("has a broken index")
        return arrays.decompress(chunks[0], array.dtype)

    @contextmanager
    def _opened(self, name: str) -> Iterator[Ranges]:
        with checking(self._file(name)) as url:
            if files.is_local(url):
                with files.ranges(url) as read:
                    yield read
                return
            if name not in self._fetched:
                self._fetched[name] = files.read(url)
            yield arrays.in_memory(self._fetched[name])

    def _file(self, name: str) -> str:
        return f"{self.url}/{self.manifest.arrays[name].file(0)}"


class Keys(Sequence[str]):
    """The keys by position. It behaves as a list, and finds a key without a search."""

    def __init__(self, reader: ListReader) -> None:
        self._reader = reader
        self._count = reader.manifest.count - reader.manifest.removed

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        chosen = range(self._count)[index]
        if isinstance(chosen, int):
            row = int(self._reader.rows_of(chosen))
            return self._reader.keys(row, row + 1)[0]
        if not chosen:
            return []
        rows = self._reader.rows_of(np.arange(chosen.start, chosen.stop, chosen.step))
        first = int(rows.min())
        keys = self._reader.keys(first, int(rows.max()) + 1)
        return [keys[offset] for offset in (rows - first).tolist()]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, self._count, KEYS_AT_ONCE):
            yield from self[start : start + KEYS_AT_ONCE]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.find(key) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keys | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        if self._count <= 6:
            return repr(self[:])
        return f"[{', '.join(map(repr, self[:5]))}, ..., {self[-1]!r}]"

    def find(self, key: str) -> int | None:
        """Return the position of a key, or None."""
        rows = self._reader.rows_with_hash_of(key)
        for position in self._reader.positions_of(rows).tolist():
            if position < self._count and self[position] == key:
                return int(position)
        return None

    def entries(self, start: int, stop: int) -> list[Entry]:
        """Return the entries of the positions from `start` up to `stop`."""
        if stop <= start:
            return []
        rows = self._reader.rows_of(np.arange(start, stop)).tolist()
        first, end = rows[0], rows[-1] + 1
        keys, table = self._reader.keys(first, end), self._reader.entries(first, end)
        ids, spans = self._reader.ids(first, table), table["span"].tolist()
        entries = []
        for position, row in enumerate(rows, start):
            offset, length = spans[row - first]
            span = None if offset == length == -1 else (offset, length)
            entries.append(Entry(position, keys[row - first], ids[row - first], span))
        return entries
