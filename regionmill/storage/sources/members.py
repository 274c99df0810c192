"""What the indexes of tar, zip and Parquet files have in common."""

import errno
from typing import NamedTuple

import numpy as np

from regionmill.storage.sources.classes import Classes

LARGEST_FILE = 2**30

# Two numbers that place an image in its archive. Each kind of archive gives them its own meaning.
Span = tuple[int, int]


class Members(NamedTuple):
    """The images in one archive, in the order in which they are stored."""

    keys: list[str]
    spans: np.ndarray  # int64 (n, 2)
    sizes: np.ndarray  # int64 (n,): bytes, or -1 if unknown
    classes: Classes


def too_large() -> OSError:
    return OSError(errno.EFBIG, "too large: the limit for a file is 1 GiB")


def cut_short(url: str) -> OSError:
    name = url.rpartition("/")[2]
    return OSError(errno.EIO, f"the archive {name} ends early: it is cut short or has changed")
