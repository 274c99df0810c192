"""Where a source's images lie, and how to read each one's bytes."""

from __future__ import annotations

import os
import posixpath
import re
import zlib
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from regionmill.storage import files
from regionmill.storage.sources import members, parquet, zips
from regionmill.storage.sources.members import LARGEST_FILE, Span
from regionmill.storage.threads import map_ahead

STRETCH_BYTES = 4 << 20  # of a tar or a zip, in one request
_LOCAL_THREADS, _REMOTE_THREADS = 4, 8
_PARQUET_ROWS_AHEAD = 32
_ARCHIVE_END = {kind: re.compile(rf"\.{kind}(?=/)", re.I) for kind in ("tar", "zip", "parquet")}

SpanLike: TypeAlias = "Sequence[int] | np.ndarray | None"
Spans: TypeAlias = "Sequence[SpanLike] | np.ndarray | None"


@dataclass(frozen=True, eq=False)
class FileStats:
    """What the file system tells of each image, so that a change shows without reading it.

    An image is unchanged if its version is the same and not 0, and its sizes do not differ. It has
    changed if two known sizes differ. Anything else takes a checksum to decide.

    Attributes
    ----------
    sizes : ndarray of int64, shape (n,)
        Bytes, or `UNKNOWN`, or `MISSING` for an image that is listed and does not exist.
    versions : ndarray of int64, shape (n,)
        A number that changes with the time or ETag of the file, or of its archive; 0 if unknown.
    """

    UNKNOWN: ClassVar[int] = -1
    MISSING: ClassVar[int] = -2

    sizes: np.ndarray
    versions: np.ndarray

    @classmethod
    def of(cls, infos: Iterable[files.FileInfo | None]) -> FileStats:
        pairs = (info or (cls.MISSING, 0) for info in infos)
        sizes, versions = np.fromiter(pairs, np.dtype((np.int64, 2))).T
        return cls(sizes.copy(), versions.copy())

    def __getitem__(self, part: slice | np.ndarray) -> FileStats:
        return FileStats(self.sizes[part].copy(), self.versions[part].copy())


@dataclass(frozen=True)
class Origin:
    """Where the images of a source lie. With a key, and a span in an archive, it finds their bytes.

    Attributes
    ----------
    kind : {"folder", "list", "voc", "coco", "tar", "zip", "parquet"}
    root : str
        The absolute path or URL of the folder that keys are relative to.
    suffixes : sequence of str
        What a file's name may add to its key, the commonest first: VOC's keys are stems.
    stamp : str
        Of a set of archives: equal stamps mean that none was written since.
    """

    kind: str
    root: str
    suffixes: Sequence[str] = ("",)
    stamp: str = ""

    @property
    def annotated(self) -> bool:
        """Whether this is a labelled data set, whose labels refer to the stored pixels."""
        return self.kind in ("voc", "coco")

    @property
    def packed(self) -> bool:
        """Whether the images lie in archives, so that reading one takes its span."""
        return self.kind in _ARCHIVE_END

    def as_dict(self) -> dict[str, Any]:
        """Return plain JSON without credentials; `Origin(**that)` restores it."""
        root = files.without_credentials(self.root)
        return asdict(self) | {"root": root, "suffixes": list(self.suffixes)}

    def moved(self, root: files.Location) -> Origin:
        """Return the same images under another root: their folder, VOC root, or one archive."""
        url = files.normalize(root)
        if self.kind == "voc" and files.is_folder(f"{url}/JPEGImages"):
            url = f"{url}/JPEGImages"
        elif self.packed or self.kind == "list":
            names_the_file = files.can_list(url) or files.extension(url)
            if names_the_file and files.is_file(url):
                url = posixpath.dirname(url)
        return replace(self, root=url)

    def url(self, key: str) -> str:
        """Return the file that holds an image: its own, or its archive."""
        if self.kind == "folder":
            return f"{self.root}/{key}"
        if self.packed:
            end = _ARCHIVE_END[self.kind].search(key)
            assert end is not None
            return files.resolve(self.root, key[: end.end()])
        if self.kind in ("list", "coco"):
            key = key.replace("\\", "/")  # as written on Windows
        return files.resolve(self.root, key)

    def path(self, key: str) -> str:
        """Return the image's name with its extension, as exports give it."""
        return key + self.suffixes[0]

    def unpacked(self, key: str) -> str:
        """Return `path`, with each archive as the folder that it would unpack to."""
        return _ARCHIVE_END[self.kind].sub("", key) if self.packed else self.path(key)

    def stat(self, keys: Sequence[str]) -> FileStats:
        """Look up the present sizes and versions of some images, without reading any."""
        if self.packed:
            archives = list(dict.fromkeys(map(self.url, keys)))
            infos = dict(zip(archives, map(member_info, files.stat_many(archives)), strict=True))
            return FileStats.of(infos[self.url(key)] for key in keys)
        stats = FileStats.of(files.stat_many(self.url(key) + self.suffixes[0] for key in keys))
        for suffix in self.suffixes[1:]:
            missing = np.flatnonzero(stats.sizes == FileStats.MISSING)
            urls = (self.url(keys[index]) + suffix for index in missing.tolist())
            found = FileStats.of(files.stat_many(urls))
            stats.sizes[missing], stats.versions[missing] = found.sizes, found.versions
        return stats

    def read(self, key: str, span: SpanLike = None, most: int | None = None) -> bytes:
        """Return an image's bytes, or the first `most`.

        Raises
        ------
        OSError
            If this image cannot be read.
        TransientError
            If the storage keeps failing.
        """
        url = self.url(key)
        if not self.packed:
            for suffix in self.suffixes[:-1]:
                with suppress(FileNotFoundError):
                    return _read_file(url + suffix, most)
            return _read_file(url + self.suffixes[-1], most)
        first, second = _as_span(span)
        if self.kind == "parquet":
            with parquet.borrowed_reader() as reader:
                return reader.read(url, (first, second))[:most]
        if self.kind == "tar" and most:
            second = min(second, most)
        [content] = self._read_stretch(url, [(first, second)])
        if isinstance(content, OSError):
            raise content
        return content[:most]

    def read_many(
        self, keys: Sequence[str], spans: Spans = None
    ) -> Generator[bytes | OSError, None, None]:
        """Yield each image's bytes, or the reason why it cannot be read, reading ahead in threads.

        Neighbours in an archive are read together, so keep each of the `stretches` in its order.

        Raises
        ------
        TransientError
            If the storage keeps failing.
        """
        places: Any = [None] * len(keys) if spans is None else spans
        if self.kind == "parquet":
            yield from self._read_rows(keys, places)
            return

        def read_stretch(stretch: range) -> list[bytes | OSError]:
            key, span = keys[stretch[0]], places[stretch[0]]
            try:
                if len(stretch) == 1:
                    return [self.read(key, span)]
                return self._read_stretch(self.url(key), [_as_span(places[i]) for i in stretch])
            except OSError as error:
                return [error] * len(stretch)

        is_local = len(keys) == 0 or files.is_local(self.url(keys[0]))
        threads = _LOCAL_THREADS if is_local else _REMOTE_THREADS
        with closing(map_ahead(read_stretch, self.stretches(keys, spans), threads)) as results:
            for contents in results:
                yield from contents

    def stretches(self, keys: Sequence[str], spans: Spans = None) -> list[range]:
        """Split the images into the runs that are read together, as ranges of indices.

        A run is one file, a few megabytes of a tar or a zip, or a row group of a Parquet file.
        """
        if not self.packed or spans is None:
            return [range(index, index + 1) for index in range(len(keys))]
        starts: list[int] = []
        archive, first, previous = "", (0, 0), (0, 0)
        for index, (key, span) in enumerate(zip(keys, map(_as_span, spans), strict=True)):
            if self.kind == "parquet":
                is_near = span[0] == first[0]
            else:
                is_near = span[0] + span[1] - first[0] <= STRETCH_BYTES
            url = self.url(key)
            if not (url == archive and is_near and span >= previous):
                starts.append(index)
                archive, first = url, span
            previous = span
        return list(map(range, starts, [*starts[1:], len(keys)]))

    def _read_rows(
        self, keys: Sequence[str], spans: Sequence[SpanLike]
    ) -> Generator[bytes | OSError, None, None]:
        """Read Parquet ahead in one thread, since each of several would decode the same pages."""
        with parquet.borrowed_reader() as reader:

            def read_row(index: int) -> bytes | OSError:
                try:
                    return reader.read(self.url(keys[index]), _as_span(spans[index]))
                except OSError as error:
                    return error

            yield from map_ahead(read_row, range(len(keys)), 1, _PARQUET_ROWS_AHEAD)

    def _read_stretch(self, url: str, spans: list[Span]) -> list[bytes | OSError]:
        """Read neighbours in a tar or a zip with one request."""
        room = zips.HEADER_ROOM if self.kind == "zip" else 0
        start, stop = spans[0][0], sum(spans[-1]) + room
        if stop - start >= LARGEST_FILE:
            raise members.too_large()
        data = files.read(url, start, stop)
        contents: list[bytes | OSError] = []
        for offset, length in spans:
            record = data[offset - start : offset - start + length + room]
            try:
                if len(record) < length:
                    raise members.cut_short(url)
                contents.append(zips.unpack(url, (offset, length), record) if room else record)
            except OSError as error:
                contents.append(error)
        return contents


def member_info(archive: files.FileInfo | None) -> files.FileInfo | None:
    """Return what an archive's size and version tell of each image in it."""
    if archive is None:
        return None
    version = archive.version and archive.version ^ zlib.crc32(str(archive.size).encode())
    return files.FileInfo(FileStats.UNKNOWN, version)


def _as_span(span: SpanLike) -> Span:
    assert span is not None
    return int(span[0]), int(span[1])


def _read_file(url: str, most: int | None) -> bytes:
    if most is None and os.path.isfile(url) and os.path.getsize(url) >= LARGEST_FILE:
        raise members.too_large()
    return files.read(url, None, most)
