"""Images' sizes and versions, which show a change without reading any image."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from regionmill.storage import files


@dataclass(frozen=True, eq=False)
class FileStats:
    """What the file system tells of each image.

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
        """Collect what `files.stat_many` yields."""
        pairs = (info or (cls.MISSING, 0) for info in infos)
        sizes, versions = np.fromiter(pairs, np.dtype((np.int64, 2))).T
        return cls(sizes.copy(), versions.copy())

    def __getitem__(self, part: slice | np.ndarray) -> FileStats:
        return FileStats(self.sizes[part].copy(), self.versions[part].copy())


def stat_archives(urls: list[str]) -> list[files.FileInfo | None]:
    """Return the size and version that each archive gives its images; None if it is missing."""
    return [archive and _of_its_images(archive) for archive in files.stat_many(urls)]


def _of_its_images(archive: files.FileInfo) -> files.FileInfo:
    """The archive's size is not an image's, so it goes into the version."""
    size_mark = zlib.crc32(str(archive.size).encode())
    return files.FileInfo(FileStats.UNKNOWN, archive.version ^ size_mark if archive.version else 0)
