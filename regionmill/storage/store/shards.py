"""Checked reads and atomic writes of shards. Nothing is cached or held open, so a fork is safe."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from regionmill.storage import files
from regionmill.storage.store import arrays
from regionmill.storage.store.arrays import Array, Chunks, Corrupt, Ranges
from regionmill.storage.store.manifest import DamagedStore, Manifest
from regionmill.storage.store.records import CAUSE_BYTES, DATA_ARRAYS, INFO_COLUMN, Info, Status
from regionmill.storage.store.rows import Row, proposals_of, row_texts, text_rows
from regionmill.storage.threads import map_ahead

if TYPE_CHECKING:
    from regionmill.regions.proposals import Proposals

Item = TypeVar("Item")
Result = TypeVar("Result")

_ADVICE = "; `regionmill status --verify` marks the damage for the next run to rebuild"

_REMOTE_THREADS = 32
_OUTCOME_COLUMNS = INFO_COLUMN["image_crc32c"] + 1


@contextmanager
def checking(url: str) -> Iterator[str]:
    """Name the store's file `url` in any failure to read it."""
    try:
        yield url
    except (Corrupt, FileNotFoundError) as error:
        cause = error if isinstance(error, Corrupt) else "is missing"
        raise DamagedStore(f"{files.redact(url)}: {cause}{_ADVICE}") from None
    except OSError as error:
        raise files.refusal(url, files.describe(error)) from None


def problem_of(error: DamagedStore) -> str:
    """Return the damaged file and its fault, without the advice to verify."""
    return str(error).removesuffix(_ADVICE)


@dataclass(frozen=True)
class Shards:
    """The results in a store, by row. A shard is done once its file of `info` is there."""

    url: str
    manifest: Manifest

    def marked(self) -> list[int]:
        """Return the shards that have been written."""
        every = range(self.manifest.shard_count)
        if not files.can_list(self.url):
            found = self.each(lambda shard: files.exists(self.file("info", shard)), every)
            return [shard for shard, exists in zip(every, found, strict=True) if exists]
        matches = (re.fullmatch(r"c\.(\d+)\.0", name) for name in files.names(f"{self.url}/info"))
        return sorted(int(match[1]) for match in matches if match and int(match[1]) in every)

    def file(self, array: str, shard: int) -> str:
        return f"{self.url}/{self.manifest.arrays[array].file(shard)}"

    def each(self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Map `read` over `items` in order, overlapping the waits of a remote store."""
        if files.is_local(self.url):
            return map(read, items)
        return map_ahead(read, items, _REMOTE_THREADS)

    def info(self, shard: int) -> np.ndarray:
        """Return a shard's rows of `info`, uint32 (shard_size, columns): zeros where not done."""
        array = self.manifest.arrays["info"]
        with checking(self.file("info", shard)) as url:
            try:
                data = files.read(url)
            except FileNotFoundError:
                return np.zeros((array.shard_rows, array.width), array.dtype)
            return array.decode(array.fetch(array.unpack(data), 0))

    def outcomes(self, damaged: dict[int, DamagedStore] | None = None) -> np.ndarray:
        """Return every row of `info` up to the image's checksum, uint32 (rows, 10).

        A damaged shard raises, unless `damaged` is given: it is then noted there, and is not done.
        """
        size = self.manifest.shard_size
        table = np.zeros((self.manifest.shard_count * size, _OUTCOME_COLUMNS), np.uint32)

        def fill(shard: int) -> None:
            try:
                table[shard * size :][:size] = self.info(shard)[:, :_OUTCOME_COLUMNS]
            except DamagedStore as error:
                if damaged is None:
                    raise
                damaged[shard] = error

        list(self.each(fill, self.marked()))
        return table[: self.manifest.count]

    def causes(self, shard: int, info: np.ndarray) -> list[str]:
        """Return why each image of a shard failed; empty for those that did not."""
        failed = info[:, 0] > Status.OK
        if not failed.any():
            return [""] * len(info)
        array = self.manifest.arrays["causes"]
        with checking(self.file("causes", shard)) as url:
            texts = row_texts(array.decode(array.fetch(array.unpack(files.read(url)), 0)))
        return [text if has_failed else "" for text, has_failed in zip(texts, failed, strict=True)]

    def rows(self, shard: int, names: Sequence[str] = DATA_ARRAYS) -> list[Row]:
        """Return a shard's rows, with the chunks of these arrays, from one read of each file."""
        try:
            return self._rows(shard, names)
        except DamagedStore:  # a run may have replaced the shard between two reads
            return self._rows(shard, names)

    def _rows(self, shard: int, names: Sequence[str]) -> list[Row]:
        def read(name: str) -> np.ndarray | bytes | None:
            if name == "info":
                return self.info(shard)
            with checking(self.file(name, shard)) as url, suppress(FileNotFoundError):
                return files.read(url)
            return None

        table, *contents = self.each(read, ["info", *names])
        assert isinstance(table, np.ndarray)
        infos, causes = [Info(*row) for row in table.tolist()], self.causes(shard, table)
        rows = [Row(info, {}, cause) for info, cause in zip(infos, causes, strict=True)]
        for name, data in zip(names, contents, strict=True) if table.any() else ():
            array = self.manifest.arrays[name]
            with checking(self.file(name, shard)):
                if not isinstance(data, bytes):
                    raise FileNotFoundError
                ranges = array.unpack(data)
                for index, row in enumerate(rows):
                    if row.info.status == Status.OK:
                        row.chunks[name] = _by_index(array, ranges, index, row.info)
        return rows

    def chunks(self, name: str, row: int, info: Info) -> Chunks:
        """Return one image's chunks of a data array: in one read, if `info` has their extent."""
        array = self.manifest.arrays[name]
        shard, index = divmod(row, array.shard_rows)
        url = self.file(name, shard)

        def by_index() -> Chunks:
            with files.ranges(url) as read:
                return _by_index(array, read, index, info)

        # A run may replace the file at any time. That moves chunks, but changes none.
        with suppress(Corrupt, OSError):
            start, stop = info.extent(name)
            if stop <= start or files.is_local(url):
                return by_index()
            chunks = arrays.split(files.read(url, start, stop))
            arrays.verify(chunks)
            return _matching(chunks, info, name)
        with checking(url):
            return files.retry(by_index, url)

    def proposals(self, row: int, result: Row) -> Proposals:
        """Decode a row's proposals, reading the chunks that `result` lacks when they are needed."""
        return proposals_of(self.manifest, result.info, partial(self._values, row, result))

    def _values(self, row: int, result: Row, name: str) -> np.ndarray:
        chunks = result.chunks.get(name)
        if chunks is None:
            chunks = self.chunks(name, row, result.info)
        with checking(self.file(name, row // self.manifest.shard_size)):
            return self.manifest.arrays[name].decode(chunks)[0]

    def verified_rows(self, shard: int) -> list[Row]:
        """Return a shard's rows, after checking every byte of them."""
        rows = self.rows(shard)
        for name in DATA_ARRAYS:
            with checking(self.file(name, shard)):
                for row in rows:
                    arrays.verify(row.chunks.get(name, ()))
        return rows

    def write(self, shard: int, rows: Sequence[Row]) -> None:
        """Write a shard's data, and then its `info`, which marks it as done.

        Each file is replaced whole, and equal rows give equal bytes, so writers need no lock.
        """
        causes, info = self.manifest.arrays["causes"], self.manifest.arrays["info"]
        blocks = {name: [row.chunks.get(name, ()) for row in rows] for name in DATA_ARRAYS}
        table = np.array([row.info for row in rows], info.dtype)
        for name in DATA_ARRAYS:
            lengths = np.array([sum(map(len, chunks)) for chunks in blocks[name]])
            stops = self.manifest.arrays[name].index_bytes + np.cumsum(lengths)
            table[:, INFO_COLUMN[f"{name}_start"]] = stops - lengths
            table[:, INFO_COLUMN[f"{name}_stop"]] = stops
        table[table[:, 0] == Status.PENDING] = 0
        if any(row.cause for row in rows):
            blocks["causes"] = [causes.encode(text_rows([row.cause for row in rows], CAUSE_BYTES))]

        def write_array(name: str) -> None:
            files.write(self.file(name, shard), self.manifest.arrays[name].pack(blocks[name]))

        list(map_ahead(write_array, blocks, len(blocks)))  # they mostly wait for a sync or upload
        files.write(self.file("info", shard), info.pack([info.encode(table[:, : info.width])]))
        if "causes" not in blocks:
            files.remove(self.file("causes", shard))

    def unmark(self, shard: int) -> None:
        """Make the next run rebuild a shard."""
        files.remove(self.file("info", shard))


def _by_index(array: Array, read: Ranges, index: int, info: Info) -> Chunks:
    return _matching(array.fetch(read, index), info, array.name)


def _matching(chunks: Chunks, info: Info, name: str) -> Chunks:
    if arrays.checksum(chunks) != info.checksum(name):
        raise Corrupt("does not match its shard's checksums")
    return chunks
