"""A Parquet table with a row for each proposal.

Workers make Arrow record batches, and one writer gathers those into row groups.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage.exports.items import Item, Options, Pieces
from regionmill.storage.exports.sections import Part, opened

_ROW_BYTES = 22  # in the file, without RLE
_BATCH_ROWS = 16_384
_ROW_GROUP_BYTES = 32 << 20  # in memory


class _ImageRows(NamedTuple):
    """One image's values. Its `Proposals` do not wait for a batch, as their masks may be large."""

    key: str
    image_id: int | str
    size: tuple[int, int]
    boxes: np.ndarray
    areas: np.ndarray
    scores: np.ndarray
    predicted_iou: np.ndarray
    rles: list[str]

    @classmethod
    def of(cls, item: Item, options: Options) -> "_ImageRows":
        proposals = item.proposals
        return cls(
            key=item.key,
            image_id=str(item.image_id) if options.text_ids else item.image_id,
            size=proposals.size,
            boxes=proposals.boxes,
            areas=proposals.areas,
            scores=proposals.scores,
            predicted_iou=proposals.predicted_iou,
            rles=[rle["counts"] for rle in proposals.rles()] if options.rle else [],
        )


def encode(items: Iterable[Item], options: Options) -> Iterator[Pieces]:
    """Yield serialised record batches that hold the items' proposals."""
    waiting: list[_ImageRows] = []
    rows = 0
    for item in items:
        waiting.append(_ImageRows.of(item, options))
        rows += len(item.proposals)
        if rows >= _BATCH_ROWS:
            yield (_batch(waiting, options),)
            waiting, rows = [], 0
    if rows:
        yield (_batch(waiting, options),)


def assemble(file: IO[bytes], parts: Iterable[Sequence[Part]], options: Options) -> None:
    """Write the Parquet file from what `encode` gave for each shard."""
    pa, schema = _arrow(), _schema(options)
    repetitive = ["key", "image_id", "width", "height"]
    with pa.parquet.ParquetWriter(file, schema, use_dictionary=repetitive) as writer:
        group: list[Any] = []
        held = 0
        for (part,) in parts:
            with opened(part) as stream:
                for message in pa.ipc.MessageReader.open_stream(stream):
                    group.append(pa.ipc.read_record_batch(message, schema))
                    held += message.body.size
                    if held >= _ROW_GROUP_BYTES:
                        writer.write_table(pa.Table.from_batches(group))
                        group, held = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def size(item: Item, options: Options) -> int:
    """Return about how many bytes an image's rows take."""
    _arrow()  # so that an export without it stops before any work
    rows = _ImageRows.of(item, options)
    return len(rows.key) + _ROW_BYTES * len(rows.scores) + sum(map(len, rows.rles))


def _schema(options: Options) -> Any:
    pa = _arrow()
    columns = {
        "key": pa.string(),
        "image_id": pa.string() if options.text_ids else pa.int64(),
        **dict.fromkeys(("rank", "x0", "y0", "x1", "y1"), pa.int32()),
        "area": pa.int64(),
        **dict.fromkeys(("score", "predicted_iou"), pa.float32()),
        **dict.fromkeys(("width", "height"), pa.int32()),
    }
    if options.rle:
        columns["rle"] = pa.string()
    return pa.schema(columns)


def _batch(images: Sequence[_ImageRows], options: Options) -> bytes:
    pa = _arrow()
    counts = np.array([len(image.scores) for image in images])
    image_of_row = np.repeat(np.arange(len(images)), counts)
    first_row_of_image = np.cumsum(counts) - counts

    x0, y0, x1, y1 = np.concatenate([image.boxes for image in images]).T
    heights, widths = np.array([image.size for image in images]).T
    predicted_iou = np.concatenate([image.predicted_iou for image in images])
    columns = {
        "key": pa.array([image.key for image in images]).take(image_of_row),
        "image_id": pa.array([image.image_id for image in images]).take(image_of_row),
        "rank": np.arange(len(image_of_row)) - first_row_of_image[image_of_row],
        "x0": x0,
        "y0": y0,
        "x1": x1,
        "y1": y1,
        "area": np.concatenate([image.areas for image in images]),
        "score": np.concatenate([image.scores for image in images]),
        "predicted_iou": pa.array(predicted_iou, mask=np.isnan(predicted_iou)),
        "width": widths[image_of_row],
        "height": heights[image_of_row],
    }
    if options.rle:
        columns["rle"] = [rle for image in images for rle in image.rles]
    return bytes(pa.record_batch(columns, _schema(options)).serialize())


def _arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise RegionmillError("--format parquet needs pyarrow: pip install pyarrow") from None
    return pyarrow
