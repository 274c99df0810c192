"""Refuse truth that is malformed, or of another size than its image, before any work is done."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from regionmill.storage import files, images
from regionmill.storage.sources import Source
from regionmill.storage.threads import map_ahead
from regionmill.storage.truth.index import Truth

# Images, spread over the source, that take a few seconds. The rest are checked as they are scored.
SIZES_CHECKED, SIZES_CHECKED_REMOTELY, LOADED_WHOLE = 20_000, 1000, 200
SIZES_CHECKED_IN_PARQUET = 20  # each takes a read of its whole row group


def check(truth: Truth, indices: np.ndarray, source: Source) -> None:
    """Check a sample of the labels. `indices` gives each image's position in the truth, or -1."""
    labelled = np.flatnonzero(indices >= 0)
    local = files.is_local(source.origin.root) and files.is_local(truth.url)

    def spread(most: int) -> list[int]:
        return labelled[:: -(-len(labelled) // most)].tolist()

    def check_size(position: int) -> None:
        label = truth.label(indices[position])
        with suppress(OSError, images.BadImage):  # the run records a bad image, and goes on
            stated = images.size_in_header(source.read(position, images.HEADER_BYTES))
            if stated is None or stated != label.size():
                size, exif = images.stored_frame(source.read(position))
                label.placements(source.keys[position], size, exif)

    for position in spread(LOADED_WHOLE if local else LOADED_WHOLE // 10):
        truth.label(indices[position]).load()
    count, threads = (SIZES_CHECKED, 1) if local else (SIZES_CHECKED_REMOTELY, 16)
    if source.origin.kind == "parquet":
        count, threads = SIZES_CHECKED_IN_PARQUET, 1
    list(map_ahead(check_size, spread(count), threads))
