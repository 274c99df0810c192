"""Where a source's images lie, and how to read each one's bytes."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from regionmill.storage import files
from regionmill.storage.sources import members, parquet, zips
from regionmill.storage.sources.members import LARGEST_FILE, Span
from regionmill.storage.sources.stats import FileStats, stat_archives
from regionmill.storage.threads import map_ahead

STRETCH_BYTES = 4 << 20  # what one thread reads at a time
_FILES_PER_BATCH = 8
_LOCAL_THREADS, _REMOTE_THREADS = 4, 8
_PARQUET_ROWS_AHEAD = 32
_ARCHIVE_END = {kind: re.compile(rf"\.{kind}(?=/)", re.I) for kind in ("tar", "zip", "parquet")}

SpanLike: TypeAlias = "Sequence[int] | np.ndarray | None"
Spans: TypeAlias = "Sequence[SpanLike] | np.ndarray"
Content: TypeAlias = bytes | OSError  # an image's bytes, or why they cannot be read


@dataclass(frozen=True)
class Origin:
    """Where the images of a source lie. It finds an image's bytes by its key, and by its span.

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
            # A web server may answer for a folder as for a file, so there the name decides.
            may_be_a_file = files.can_list(url) or files.extension(url)
            if may_be_a_file and files.is_file(url):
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
            infos = dict(zip(archives, stat_archives(archives), strict=True))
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
        if self.kind == "parquet":
            with parquet.borrowed_reader() as reader:
                return reader.read(url, _as_span(span))[:most]
        offset, length = _as_span(span)
        if self.kind == "tar" and most:
            length = min(length, most)
        [content] = self._read_stretch(url, [(offset, length)])
        if isinstance(content, OSError):
            raise content
        return content[:most]

    def read_many(
        self, keys: Sequence[str], spans: Spans | None = None
    ) -> Generator[Content, None, None]:
        """Yield each image's bytes, or the reason why it cannot be read, reading ahead in threads.

        Neighbours in an archive are read together, so keep each of the `stretches` in its order.

        Raises
        ------
        TransientError
            If the storage keeps failing.
        """
        if len(keys) == 0:
            return
        if not self.packed:
            yield from self._read_files(keys)
            return
        assert spans is not None
        if self.kind == "parquet":
            yield from self._read_rows(keys, spans)
        else:
            yield from self._read_members(keys, spans)

    def stretches(self, keys: Sequence[str], spans: Spans | None = None) -> list[range]:
        """Split the images into the runs that are read together, as ranges of indices.

        A run is one file, a few megabytes of a tar or a zip, or a row group of a Parquet file.
        """
        if not self.packed or spans is None:
            return [range(index, index + 1) for index in range(len(keys))]
        starts: list[int] = []
        archive, first, previous = "", (0, 0), (0, 0)
        for index, (key, span) in enumerate(zip(keys, map(_as_span, spans), strict=True)):
            url = self.url(key)
            if url != archive or span < previous or not self._are_near(first, span):
                starts.append(index)
                archive, first = url, span
            previous = span
        stops = [*starts[1:], len(keys)]
        return list(map(range, starts, stops))

    def _are_near(self, first: Span, last: Span) -> bool:
        """Whether two images of one archive, and all between them, can be read together."""
        if self.kind == "parquet":
            (first_group, _), (last_group, _) = first, last
            return first_group == last_group
        (start, _), (offset, length) = first, last
        return offset + length - start <= STRETCH_BYTES

    def _read_files(self, keys: Sequence[str]) -> Generator[Content, None, None]:
        """Read loose files. Local ones go in batches: a thread's turn costs more than a read."""
        is_local = files.is_local(self.url(keys[0]))
        step = _FILES_PER_BATCH if is_local else 1
        batches = [keys[start : start + step] for start in range(0, len(keys), step)]

        def read_some(batch: Sequence[str]) -> list[Content]:
            """Stop after a few megabytes, so that large files do not pile up in memory."""
            contents: list[Content] = []
            held = 0
            for key in batch:
                content = _or_error(self.read, key)
                contents.append(content)
                held += len(content) if isinstance(content, bytes) else 0
                if held >= STRETCH_BYTES:
                    break
            return contents

        with closing(map_ahead(read_some, batches, self._threads(keys))) as results:
            for batch, contents in zip(batches, results, strict=True):
                yield from contents
                for key in batch[len(contents) :]:
                    yield _or_error(self.read, key)

    def _read_members(self, keys: Sequence[str], spans: Spans) -> Generator[Content, None, None]:
        """Read from tars or zips, a stretch to a request."""

        def read_stretch(stretch: range) -> list[Content]:
            url = self.url(keys[stretch.start])
            try:
                return self._read_stretch(url, [_as_span(spans[index]) for index in stretch])
            except OSError as error:
                return [error] * len(stretch)

        stretches = self.stretches(keys, spans)
        with closing(map_ahead(read_stretch, stretches, self._threads(keys))) as results:
            for contents in results:
                yield from contents

    def _read_rows(self, keys: Sequence[str], spans: Spans) -> Generator[Content, None, None]:
        """Read Parquet ahead in one thread, since each of several would decode the same pages."""
        with parquet.borrowed_reader() as reader:

            def read_row(index: int) -> Content:
                return _or_error(reader.read, self.url(keys[index]), _as_span(spans[index]))

            yield from map_ahead(read_row, range(len(keys)), 1, _PARQUET_ROWS_AHEAD)

    def _threads(self, keys: Sequence[str]) -> int:
        return _LOCAL_THREADS if files.is_local(self.url(keys[0])) else _REMOTE_THREADS

    def _read_stretch(self, url: str, spans: list[Span]) -> list[Content]:
        """Read neighbours in a tar or a zip with one request."""
        room = zips.HEADER_ROOM if self.kind == "zip" else 0
        (start, _), (last_offset, last_length) = spans[0], spans[-1]
        stop = last_offset + last_length + room
        if stop - start >= LARGEST_FILE:
            raise members.too_large()
        data = files.read(url, start, stop)
        contents: list[Content] = []
        for offset, length in spans:
            record = data[offset - start : offset - start + length + room]
            if len(record) < length:
                contents.append(members.cut_short(url))
            elif self.kind == "zip":
                contents.append(_or_error(zips.unpack, url, (offset, length), record))
            else:
                contents.append(record)
        return contents


def _or_error(read: Callable[..., bytes], *arguments: Any) -> Content:
    try:
        return read(*arguments)
    except OSError as error:
        return error


def _as_span(span: SpanLike) -> Span:
    assert span is not None
    return int(span[0]), int(span[1])


def _read_file(url: str, most: int | None) -> bytes:
    is_whole_and_local = most is None and files.is_local(url)
    if is_whole_and_local and files.retry(lambda: os.path.getsize(url), url) >= LARGEST_FILE:
        raise members.too_large()
    return files.read(url, None, most)
