"""What the indexes of tar, zip and Parquet files have in common."""

from __future__ import annotations

import errno
from typing import NamedTuple

import numpy as np

from regionmill.storage.sources.classes import Classes

LARGEST_FILE = 2**30

# An image's place: its offset and length in a tar or a zip, or its row group and row in Parquet.
Span = tuple[int, int]


class Members(NamedTuple):
    """The images in one archive, in the order in which they are stored."""

    keys: list[str]
    spans: np.ndarray  # int64 (n, 2)
    sizes: np.ndarray  # int64 (n,): bytes, or -1 if unknown
    classes: Classes

    @classmethod
    def of(cls, keys: list[str], spans: list[Span], sizes: list[int], classes: Classes) -> Members:
        span_array = np.array(spans, np.int64).reshape(-1, 2)
        return cls(keys, span_array, np.array(sizes, np.int64), classes)


def too_large() -> OSError:
    return OSError(errno.EFBIG, "too large: the limit for a file is 1 GiB")


def cut_short(url: str) -> OSError:
    name = url.rpartition("/")[2]
    return OSError(errno.EIO, f"the archive {name} ends early: it is cut short or has changed")
