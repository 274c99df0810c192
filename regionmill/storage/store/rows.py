"""One image's result in the form in which a shard holds it: from `Proposals`, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regionmill.storage import files
from regionmill.storage.store.arrays import Chunks, checksum
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.records import BOX_COLUMNS, DATA_ARRAYS, EXTRA_COLUMNS, Info, Status

# `regions` loads Numba, which a process that only moves rows about can do without.
if TYPE_CHECKING:
    from regionmill.regions.labelmap import LabelMap
    from regionmill.regions.proposals import Proposals

# Given a data array's name and a length, returns the start of one image's row in it.
RowReader = Callable[[str, int], np.ndarray]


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
        info = Info(
            status=Status.OK,
            height=proposals.size[0],
            width=proposals.size[1],
            exif=exif,
            proposals=len(proposals),
            label_height=cells.shape[0],
            label_width=cells.shape[1],
            bits_width=bits.shape[1],
            image_bytes=file_checksum[0],
            image_crc32c=file_checksum[1],
            boxes_checksum=checksum(chunks["boxes"]),
            labels_checksum=checksum(chunks["labels"]),
            bits_checksum=checksum(chunks["bits"]),
        )
        return cls(info, chunks)

    @classmethod
    def failed(cls, status: Status, cause: str, file_checksum: tuple[int, int] = (0, 0)) -> Row:
        """The row of an image that failed. The checksum tells a rerun when its file has changed."""
        length, crc32c = file_checksum
        return cls(Info(status, image_bytes=length, image_crc32c=crc32c), {}, files.redact(cause))

    @classmethod
    def pending(cls) -> Row:
        return cls(Info(exif=0), {})


def proposals_of(manifest: Manifest, info: Info, read: RowReader, count: int) -> Proposals:
    """Decode an image's first `count` proposals. The label map and the bits wait for first use."""
    from regionmill.regions.proposals import Proposals

    total = info.proposals
    columns = BOX_COLUMNS + (EXTRA_COLUMNS if manifest.has_extras else 0)
    values = read("boxes", total * columns)
    table = values[: count * BOX_COLUMNS].reshape(count, BOX_COLUMNS)
    boxes, scores, predicted_iou = table[:, :4], table[:, 4], table[:, 5]
    objectness = areas = None
    if manifest.has_extras:
        extras = values[total * BOX_COLUMNS :]
        objectness = extras[:count].copy()
        areas = extras[total : total + count].view(np.uint32).astype(np.int64)
    return Proposals.lazy(
        size=(info.height, info.width),
        boxes=boxes.astype(np.int32),
        scores=scores.copy(),
        predicted_iou=predicted_iou.copy(),
        load=partial(_masks, info, read, count),
        objectness=objectness,
        areas=areas,
    )


def _masks(info: Info, read: RowReader, count: int) -> tuple[LabelMap, np.ndarray]:
    from regionmill.regions.labelmap import LabelMap

    def matrix(name: str, rows: int, columns: int) -> np.ndarray:
        return read(name, rows * columns).reshape(rows, columns)

    cells = matrix("labels", info.label_height, info.label_width)
    bits = matrix("bits", count, info.bits_width)
    return LabelMap.stretched(cells, (info.height, info.width)), bits


def text_rows(texts: Sequence[str], width: int) -> np.ndarray:
    """Return UTF-8 padded with zeros or cut off, as uint8 (len(texts), width)."""
    return np.array([text.encode() for text in texts], f"S{width}").view("u1").reshape(-1, width)


def row_texts(rows: np.ndarray) -> list[str]:
    """The inverse of `text_rows`."""
    padded = rows.view(f"S{rows.shape[1]}")[:, 0]
    return [text.decode(errors="ignore") for text in padded.tolist()]
