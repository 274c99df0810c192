"""Checked reads of a store's files. Nothing is cached or held open, so a fork is safe."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.store.arrays import Array, Chunks, Corrupt, Ranges, checksum, verify
from regionmill.storage.store.manifest import LIST_ARRAYS, ROOT_FILE, Manifest
from regionmill.storage.store.records import DATA_ARRAYS, Info, Status
from regionmill.storage.store.writer import Row

T = TypeVar("T")

_ADVICE = "; `regionmill status --verify` marks the damage for the next run to rebuild"


class DamagedStore(RegionmillError):
    """A file of the store is missing or does not hold what was written."""

    @property
    def problem(self) -> str:
        return str(self).removesuffix(_ADVICE)


@dataclass(frozen=True)
class Shards:
    url: str
    manifest: Manifest

    def marked(self) -> list[int]:
        """The shards that are done."""
        found = (re.fullmatch(r"c\.(\d+)\.0", name) for name in files.names(f"{self.url}/info"))
        return sorted(int(match[1]) for match in found if match)

    def each(self, read: Callable[[int], T], shards: Iterable[int]) -> Iterator[T]:
        """`read` of many shards in order, overlapping the waits of a remote store."""
        if files.is_local(self.url):
            yield from map(read, shards)
        else:
            with ThreadPoolExecutor(32) as pool:
                yield from pool.map(read, shards)

    def info(self, shard: int) -> np.ndarray:
        """A shard's rows of `info`: zeros while it is not done."""
        array, count = self.manifest.arrays["info"], len(self.manifest.positions(shard))
        with self._checking(array.file(shard)) as url:
            try:
                data = files.read(url)
            except FileNotFoundError:
                return np.zeros((count, array.width), array.dtype)
            return array.decode(array.fetch(array.unpack(data), 0))[:count]

    def causes(self, shard: int, info: np.ndarray) -> list[str]:
        """Why each image of a shard failed; empty for those that did not."""
        if not (info[:, 0] > Status.OK).any():
            return [""] * len(info)
        array = self.manifest.arrays["causes"]
        with self._checking(array.file(shard)) as url:
            texts = array.decode(array.fetch(array.unpack(files.read(url)), 0))[: len(info)]
        return [
            text.tobytes().rstrip(b"\0").decode(errors="ignore") if status > Status.OK else ""
            for text, status in zip(texts, info[:, 0], strict=True)
        ]

    def rows(self, shard: int) -> list[Row]:
        """All of a shard, still compressed, from one read of each file."""
        table = self.info(shard)
        infos, causes = [Info(*row) for row in table.tolist()], self.causes(shard, table)
        rows = [Row(info, {}, cause) for info, cause in zip(infos, causes, strict=True)]
        for name in DATA_ARRAYS if table.any() else ():
            array = self.manifest.arrays[name]
            with self._checking(array.file(shard)) as url:
                read = array.unpack(files.read(url))
                for index, row in enumerate(rows):
                    ok = row.info.status == Status.OK
                    row.chunks[name] = _fetch(array, read, index, row.info) if ok else ()
        return rows

    def values(self, name: str, position: int, info: Info, chunks: Chunks | None) -> np.ndarray:
        """One image's row of a data array, from `chunks` or else from its file."""
        array = self.manifest.arrays[name]
        shard, index = divmod(position, array.shard_rows)
        with self._checking(array.file(shard)) as url:
            if chunks is not None:
                return array.decode(chunks)[0]

            def read_row() -> np.ndarray:
                with files.ranges(url) as read:
                    return array.decode(_fetch(array, read, index, info))[0]

            try:
                return read_row()
            except (Corrupt, OSError):  # a run may have replaced the file between two reads
                return files.retry(read_row, url)

    def list_rows(self, name: str, start: int, stop: int) -> np.ndarray:
        """Some rows of one of the arrays that hold the list of images."""
        array = self.manifest.arrays[name]
        first, skipped = divmod(start, array.block_rows)
        blocks = range(first, -(-stop // array.block_rows))
        with self._checking(array.file(0)) as url, files.ranges(url) as read:
            if len(blocks) > 8 and not files.is_local(url):
                read = array.unpack(files.read(url))
            parts = [array.decode(array.fetch(read, block)) for block in blocks]
            if not all(part.size for part in parts):
                raise Corrupt("has a broken index")
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return rows[skipped : skipped + stop - start]

    def verify(self, shard: int) -> None:
        """Check every byte of a shard."""
        rows = self.rows(shard)
        for name in DATA_ARRAYS:
            with self._checking(self.manifest.arrays[name].file(shard)):
                for row in rows:
                    verify(row.chunks.get(name, ()))

    def verify_list(self) -> None:
        """Check every byte of the list of images, and that each array has its metadata."""
        for name, array in self.manifest.arrays.items():
            with self._checking(f"{name}/{ROOT_FILE}") as url:
                try:
                    json.loads(files.read(url))
                except ValueError:
                    raise Corrupt("is not JSON") from None
            if name in LIST_ARRAYS:
                with self._checking(array.file(0)) as url:
                    read = array.unpack(files.read(url))
                    for block in range(array.shard_rows // array.block_rows):
                        verify(array.fetch(read, block))

    @contextmanager
    def _checking(self, name: str) -> Iterator[str]:
        url = f"{self.url}/{name}"
        try:
            yield url
        except (Corrupt, FileNotFoundError) as error:
            cause = error if isinstance(error, Corrupt) else "is missing"
            raise DamagedStore(f"{files.redact(url)}: {cause}{_ADVICE}") from None
        except OSError as error:
            raise RegionmillError(f"{files.redact(url)}: {files.describe(error)}") from None


def _fetch(array: Array, read: Ranges, index: int, info: Info) -> Chunks:
    chunks = array.fetch(read, index)
    if checksum(chunks) != info.checksums[array.name]:
        raise Corrupt("does not match its shard's checksums")
    return chunks
