"""One image's result in the form in which a shard holds it: from `Proposals`, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regionmill.storage import files
from regionmill.storage.store.arrays import Chunks, checksum
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.records import BOX_COLUMNS, DATA_ARRAYS, Info, Status

# `regions` loads Numba, which a process that only moves rows about can do without.
if TYPE_CHECKING:
    from regionmill.regions.labelmap import LabelMap
    from regionmill.regions.proposals import Proposals


class Row(NamedTuple):
    """One image's result, compressed."""

    info: Info
    chunks: dict[str, Chunks]  # by data array; one that is absent has no data, or is still unread
    cause: str = ""

    @classmethod
    def of(
        cls, manifest: Manifest, proposals: Proposals, exif: int, file_checksum: tuple[int, int]
    ) -> Row:
        """Compress the proposals of the file whose `image_checksum` is `file_checksum`."""
        from regionmill.regions.compaction import compacted

        cells, bits = compacted(proposals.label_map, proposals.bits)
        table = np.column_stack([proposals.boxes, proposals.scores, proposals.predicted_iou])
        boxes = table.astype(np.float32).ravel()
        if manifest.has_extras:
            areas = proposals.areas.astype(np.uint32).view(np.float32)  # a float would round them
            boxes = np.concatenate([boxes, proposals.objectness, areas])
        chunks: dict[str, Chunks] = {}
        for name, values in zip(DATA_ARRAYS, (boxes, cells, bits), strict=True):
            array = manifest.arrays[name]
            if values.size > array.width:
                cause = f"too many {name} for the store; set a lower top_k"
                return cls.failed(Status.BAD, cause, file_checksum)
            chunks[name] = array.encode(values.reshape(1, -1))
        sizes = (*proposals.size, exif, len(proposals), *cells.shape, bits.shape[1])
        checksums = (*file_checksum, *map(checksum, chunks.values()))
        return cls(Info(Status.OK, *sizes, *checksums), chunks)

    @classmethod
    def failed(cls, status: Status, cause: str, file_checksum: tuple[int, int] = (0, 0)) -> Row:
        """The row of an image that failed. The checksum tells a rerun when its file has changed."""
        length, crc32c = file_checksum
        return cls(Info(status, image_bytes=length, image_crc32c=crc32c), {}, files.redact(cause))

    @classmethod
    def pending(cls) -> Row:
        return cls(Info(exif=0), {})


def proposals_of(manifest: Manifest, info: Info, read: Callable[[str], np.ndarray]) -> Proposals:
    """Decode proposals, given the means to `read` their row of each data array.

    The label map and the bits are read on first use.
    """
    from regionmill.regions.proposals import Proposals

    count, values = info.proposals, read("boxes")
    table = values[: count * BOX_COLUMNS].reshape(count, BOX_COLUMNS)
    objectness = areas = None
    if manifest.has_extras:
        extras = values[count * BOX_COLUMNS :]
        objectness = extras[:count].copy()
        areas = extras[count : 2 * count].view(np.uint32).astype(np.int64)
    return Proposals.lazy(
        size=(info.height, info.width),
        boxes=table[:, :4].astype(np.int32),
        scores=table[:, 4].copy(),
        predicted_iou=table[:, 5].copy(),
        load=partial(_masks, info, read),
        objectness=objectness,
        areas=areas,
    )


def _masks(info: Info, read: Callable[[str], np.ndarray]) -> tuple[LabelMap, np.ndarray]:
    from regionmill.regions.labelmap import LabelMap

    def matrix(name: str, rows: int, columns: int) -> np.ndarray:
        return read(name)[: rows * columns].reshape(rows, columns)

    cells = matrix("labels", info.label_height, info.label_width)
    bits = matrix("bits", info.proposals, info.bits_width)
    return LabelMap.stretched(cells, (info.height, info.width)), bits


def text_rows(texts: Sequence[str], width: int) -> np.ndarray:
    """Return UTF-8 padded with zeros or cut off, as uint8 (len(texts), width)."""
    return np.array([text.encode() for text in texts], f"S{width}").view("u1").reshape(-1, width)


def row_texts(rows: np.ndarray) -> list[str]:
    """The inverse of `text_rows`."""
    padded = rows.view(f"S{rows.shape[1]}")[:, 0]
    return [text.decode(errors="ignore") for text in padded.tolist()]
