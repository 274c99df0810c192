"""What a store knows about each image."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import google_crc32c

BOX_COLUMNS = 6  # x0, y0, x1, y1, score, predicted IoU
CAUSE_BYTES = 256
DATA_ARRAYS = ("boxes", "labels", "bits")


class Status(IntEnum):
    PENDING = 0
    OK = 1
    BAD = 2  # the bytes hold no usable picture, or the method failed on it
    UNREADABLE = 3  # the system could not read it; the next run tries again
    CRASHED = 4  # it killed or hung its process, twice


class Info(NamedTuple):
    """One row of the `info` array."""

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

    @property
    def checksums(self) -> dict[str, int]:
        return dict(zip(DATA_ARRAYS, self[-len(DATA_ARRAYS) :], strict=True))


class Entry(NamedTuple):
    """An image's place in the list."""

    position: int
    key: str
    image_id: int
    span: tuple[int, int] | None  # its offset and length in a tar


class Record(NamedTuple):
    """What became of an image."""

    status: Status
    cause: str  # empty unless it failed
    size: tuple[int, int]  # (H, W) in the frame of the store's `orientation` setting
    exif: int  # the file's EXIF orientation, 1 to 8, applied or not
    count: int  # type: ignore[assignment]
    checksum: tuple[int, int]  # of the bytes that were read, as `image_checksum` gives it

    @property
    def ok(self) -> bool:
        return self.status == Status.OK


def image_checksum(data: bytes) -> tuple[int, int]:
    """The length and the CRC-32C of an image file."""
    return len(data) % 2**32, google_crc32c.value(data)
