"""Refuse truth that is malformed, or of another size than its image, before any work is done."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from regionmill.storage import files, images
from regionmill.storage.sources import Source
from regionmill.storage.threads import map_ahead
from regionmill.storage.truth.labels import Truth, spread

T = TypeVar("T")
R = TypeVar("R")

# Samples that take a few seconds. The other images are checked as they are scored.
LABELS_LOADED, LABELS_LOADED_REMOTELY = 200, 20
HEADERS_READ, HEADERS_READ_REMOTELY = 20_000, 1000
HEADERS_READ_IN_PARQUET = 20  # each takes a read of its whole row group
_REMOTE_THREADS = 16


def check(truth: Truth, indices: np.ndarray, source: Source) -> None:
    """Check a sample of the labels. `indices` gives each image's position in the truth, or -1."""
    positions = np.flatnonzero(indices >= 0).tolist()
    is_local = files.is_local(source.origin.root) and files.is_local(truth.url)

    def check_size(position: int) -> None:
        label = truth.label(indices[position])
        with suppress(OSError, images.BadImage):  # the run records a bad image, and goes on
            size = images.size_in_header(source.read(position, images.HEADER_BYTES))
            if size is None or size != label.size():
                size, exif = images.stored_frame(source.read(position))
                label.placements(source.keys[position], size, exif)  # raises unless they fit

    for position in spread(positions, LABELS_LOADED if is_local else LABELS_LOADED_REMOTELY):
        truth.label(indices[position]).load()
    list(map_sample(check_size, positions, source, is_local))


def map_sample(
    function: Callable[[T], R], items: Sequence[T], source: Source, is_local: bool
) -> Iterator[R]:
    """Map a function that reads an image's header over as many items as take a few seconds."""
    if source.origin.kind == "parquet":
        return map(function, spread(items, HEADERS_READ_IN_PARQUET))
    if is_local:
        return map(function, spread(items, HEADERS_READ))
    return map_ahead(function, spread(items, HEADERS_READ_REMOTELY), _REMOTE_THREADS)
