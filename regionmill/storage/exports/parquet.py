"""A Parquet table with a row for each proposal.

Workers make Arrow record batches, and one writer gathers those into row groups.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage.exports.items import Item, Options
from regionmill.storage.exports.sections import Part, opened

_ROW_BYTES = 22  # in the file, without RLE
_BATCH_ROWS = 16_384
_ROW_GROUP_BYTES = 32 << 20  # in memory


def encode(items: Iterable[Item], options: Options) -> Iterator[tuple[bytes]]:
    """Yield serialised record batches that hold the items' proposals."""
    waiting: list[Item] = []
    rows = 0
    for item in items:
        waiting.append(item)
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
    rles = item.proposals.rles() if options.rle else []
    return len(item.key) + _ROW_BYTES * len(item.proposals) + sum(len(r["counts"]) for r in rles)


def _schema(options: Options) -> Any:
    pa = _arrow()
    columns = {
        "key": pa.string(),
        "image_id": pa.string() if options.text_ids else pa.int64(),
        **dict.fromkeys(("rank", "x0", "y0", "x1", "y1"), pa.int32()),
        "area": pa.int64(),
        **dict.fromkeys(("score", "predicted_iou"), pa.float32()),
        **dict.fromkeys(("width", "height"), pa.int32()),
        **({"rle": pa.string()} if options.rle else {}),
    }
    return pa.schema(columns)


def _batch(items: Sequence[Item], options: Options) -> bytes:
    pa = _arrow()
    found = [item.proposals for item in items]
    counts = np.array([len(proposals) for proposals in found])
    image_of_row = np.repeat(np.arange(len(items)), counts)
    first_row_of_image = np.cumsum(counts) - counts

    ids = [str(item.image_id) if options.text_ids else item.image_id for item in items]
    x0, y0, x1, y1 = np.concatenate([proposals.boxes for proposals in found]).T
    heights, widths = np.array([proposals.size for proposals in found]).T
    predicted_iou = np.concatenate([proposals.predicted_iou for proposals in found])
    columns = {
        "key": pa.array([item.key for item in items]).take(image_of_row),
        "image_id": pa.array(ids).take(image_of_row),
        "rank": np.arange(len(image_of_row)) - first_row_of_image[image_of_row],
        "x0": x0,
        "y0": y0,
        "x1": x1,
        "y1": y1,
        "area": np.concatenate([proposals.areas for proposals in found]),
        "score": np.concatenate([proposals.scores for proposals in found]),
        "predicted_iou": pa.array(predicted_iou, mask=np.isnan(predicted_iou)),
        "width": widths[image_of_row],
        "height": heights[image_of_row],
    }
    if options.rle:
        columns["rle"] = [rle["counts"] for proposals in found for rle in proposals.rles()]
    return bytes(pa.record_batch(columns, _schema(options)).serialize())


def _arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise RegionmillError("--format parquet needs pyarrow: pip install pyarrow") from None
    return pyarrow
