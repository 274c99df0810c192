"""Checked reads and atomic writes of shards. Nothing is cached or held open, so a fork is safe."""

from __future__ import annotations

import math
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
from regionmill.storage.store.records import (
    CAUSE_BYTES,
    DATA_ARRAYS,
    INFO_COLUMN,
    OUTCOME,
    OUTCOME_COLUMNS,
    Info,
    Status,
)
from regionmill.storage.store.rows import Row, proposals_of, row_texts, text_rows
from regionmill.storage.threads import map_ahead

if TYPE_CHECKING:
    from regionmill.regions.proposals import Proposals

Item = TypeVar("Item")
Result = TypeVar("Result")

_ADVICE = "; `regionmill status --verify` marks the damage for the next run to rebuild"

_REMOTE_THREADS = 32
_STATUS = INFO_COLUMN["status"]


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
        shards = (int(match[1]) for match in matches if match)
        return sorted(shard for shard in shards if shard in every)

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
            return array.decode_file(data)

    def outcomes(self, damaged: dict[int, DamagedStore] | None = None) -> np.ndarray:
        """Return an `OUTCOME` for every row.

        A damaged shard raises, unless `damaged` is given: it is then noted there, and is not done.
        """
        shape = self.manifest.shard_count, self.manifest.shard_size, OUTCOME_COLUMNS
        table = np.zeros(shape, "<u4")

        def fill(shard: int) -> None:
            try:
                table[shard] = self.info(shard)[:, :OUTCOME_COLUMNS]
            except DamagedStore as error:
                if damaged is None:
                    raise
                damaged[shard] = error

        list(self.each(fill, self.marked()))
        return table.ravel().view(OUTCOME)[: self.manifest.count]

    def causes(self, shard: int, info: np.ndarray) -> list[str]:
        """Return why each image of a shard failed; empty for those that did not."""
        failed = info[:, _STATUS] > Status.OK
        if not failed.any():
            return [""] * len(info)
        array = self.manifest.arrays["causes"]
        with checking(self.file("causes", shard)) as url:
            texts = row_texts(array.decode_file(files.read(url)))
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
        causes = self.causes(shard, table)
        rows = [Row(Info(*info), {}, causes[place]) for place, info in enumerate(table.tolist())]
        if not table.any():  # the shard has not been written
            return rows
        for name, data in zip(names, contents, strict=True):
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

    def proposals(self, row: int, result: Row, top_k: int | None = None) -> Proposals:
        """Decode a row's proposals, reading the chunks that `result` lacks when they are needed."""
        count = result.info.proposals if top_k is None else min(top_k, result.info.proposals)
        return proposals_of(self.manifest, result.info, partial(self._values, row, result), count)

    def _values(self, row: int, result: Row, name: str, length: int) -> np.ndarray:
        """Return the first `length` values of a row of a data array."""
        array = self.manifest.arrays[name]
        chunks = result.chunks.get(name)
        if chunks is None:
            chunks = self.chunks(name, row, result.info)
        needed = math.ceil(length / array.chunk_width)
        with checking(self.file(name, row // self.manifest.shard_size)):
            return array.decode(chunks[:needed]).ravel()[:length]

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
        table[table[:, _STATUS] == Status.PENDING] = 0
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
