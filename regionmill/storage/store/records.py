"""What a store knows about each image."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import google_crc32c
import numpy as np

BOX_COLUMNS = 6  # x0, y0, x1, y1, score, predicted IoU
EXTRA_COLUMNS = 2  # objectness and area, which follow a row's boxes from format 2 on
CAUSE_BYTES = 256
DATA_ARRAYS = ("boxes", "labels", "bits")

ImageId = int | str


class Status(IntEnum):
    """What became of an image. Every value above `OK` is a failure."""

    PENDING = 0
    OK = 1
    BAD = 2  # the bytes hold no usable picture, or the method failed on it
    UNREADABLE = 3  # the system could not read it; the next run tries again
    CRASHED = 4  # it killed or hung its process, twice


class Info(NamedTuple):
    """One row of the `info` array. Format 1 lacks the extents, which then read as 0."""

    status: int = Status.PENDING
    height: int = 0
    width: int = 0
    exif: int = 1
    proposals: int = 0
    label_height: int = 0
    label_width: int = 0
    bits_width: int = 0
    image_bytes: int = 0
    image_crc32c: int = 0
    boxes_checksum: int = 0
    labels_checksum: int = 0
    bits_checksum: int = 0
    boxes_start: int = 0
    boxes_stop: int = 0
    labels_start: int = 0
    labels_stop: int = 0
    bits_start: int = 0
    bits_stop: int = 0

    def checksum(self, array: str) -> int:
        """The checksum of the image's chunks in a data array."""
        return int(getattr(self, f"{array}_checksum"))

    def extent(self, array: str) -> tuple[int, int]:
        """Where those chunks start and stop in their shard's file."""
        return getattr(self, f"{array}_start"), getattr(self, f"{array}_stop")


INFO_COLUMN = {name: column for column, name in enumerate(Info._fields)}

# The columns of `info` that a run holds in memory for every image: all up to the file's checksum.
OUTCOME_COLUMNS = INFO_COLUMN["image_crc32c"] + 1
OUTCOME = np.dtype([(name, "<u4") for name in Info._fields[:OUTCOME_COLUMNS]])
FILE_CHECKSUM = ["image_bytes", "image_crc32c"]  # the fields that `image_checksum` gives

# A row of `entries`, in which -1 stands for no value. Format 1 has only the id and the span.
ENTRY = np.dtype([("id", "<i8"), ("span", "<i8", 2), ("class", "<i8"), ("replaces", "<i8")])
ENTRY_COLUMNS = 5


class Entry(NamedTuple):
    """An image's place in a store's list.

    Attributes
    ----------
    position : int
        Its index in the store. An update may change it.
    key : str
        Its name in the source.
    image_id : int or str
        The id that exports give it, which never changes.
    span : (int, int) or None
        Where it lies in its archive. In a tar, that is its offset and length.
    """

    position: int
    key: str
    image_id: ImageId
    span: tuple[int, int] | None


class Record(NamedTuple):
    """What became of an image.

    Attributes
    ----------
    status : Status
    cause : str
        Why it failed, or empty.
    size : (int, int)
        Its height and width, in the frame of the store's `orientation` setting.
    exif : int
        The file's EXIF orientation, 1 to 8, applied or not.
    count : int
        The number of proposals.
    checksum : (int, int)
        The length and the CRC-32C of the file that was searched.
    """

    status: Status
    cause: str
    size: tuple[int, int]
    exif: int
    count: int  # type: ignore[assignment]
    checksum: tuple[int, int]

    @property
    def ok(self) -> bool:
        """Whether the image has proposals."""
        return self.status == Status.OK


def image_checksum(data: bytes) -> tuple[int, int]:
    """Return the length and the CRC-32C of an image file."""
    return len(data) % 2**32, google_crc32c.value(data)
