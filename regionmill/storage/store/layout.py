"""The shapes of a store's arrays. Each has a row for every image that the store has ever listed."""

from __future__ import annotations

import math

from regionmill.methods import DEFAULT_RESOLUTION, METHODS
from regionmill.storage.store.arrays import Array
from regionmill.storage.store.records import (
    BOX_COLUMNS,
    CAUSE_BYTES,
    ENTRY_COLUMNS,
    EXTRA_COLUMNS,
    Info,
)

LIST_ARRAYS = ("keys", "key_hashes", "entries", "removed", "text_ids")

_LIST_BLOCK = 256
_MAX_PROPOSALS = 32768  # at the default resolution, and four times as many above it
_MAX_CHUNKS = 128  # of one row, which bounds the index of a shard


def shard_size(images: int, method: str, resolution: int = DEFAULT_RESOLUTION) -> int:
    """Return how many images go in a shard. Many shards spread the work, and each costs files."""
    for_16_shards = images // 16
    for_256_shards = max(images // 256, 32)  # though a shard of under 32 is not worth its files
    minute_of_work = METHODS[method].shard_size_at(resolution)
    return max(min(for_16_shards, for_256_shards, minute_of_work), 1)


def list_arrays(rows: int, key_width: int, text_id_width: int = 0) -> dict[str, Array]:
    """Return the arrays that list the images. Each is one file, which an update replaces."""

    def in_blocks(name: str, dtype: str, width: int) -> Array:
        return Array(name, dtype, width, _round_up(rows, _LIST_BLOCK), _LIST_BLOCK, width)

    def column(name: str) -> Array:
        block_rows = min(rows, 2**20)
        return Array(name, "<u4", 1, _round_up(rows, block_rows), block_rows, 1)

    arrays = [
        in_blocks("keys", "<u1", key_width),
        column("key_hashes"),
        in_blocks("entries", "<i8", ENTRY_COLUMNS),
        column("removed"),
    ]
    if text_id_width:
        arrays.append(in_blocks("text_ids", "<u1", text_id_width))
    return {array.name: array for array in arrays}


def result_arrays(shard_rows: int, top_k: int | None, resolution: int) -> dict[str, Array]:
    """Return the arrays that hold results. Each has a file for every shard."""

    def per_shard(name: str, dtype: str, width: int) -> Array:
        return Array(name, dtype, width, shard_rows, shard_rows, width)

    def per_image(name: str, dtype: str, width: int, chunk_width: int) -> Array:
        chunk_width = max(chunk_width, width // _MAX_CHUNKS)
        return Array(name, dtype, _round_up(width, chunk_width), shard_rows, 1, chunk_width)

    scale = math.ceil((resolution / DEFAULT_RESOLUTION) ** 2)  # of the pixels that are searched
    limit = _MAX_PROPOSALS * min(scale, 4)
    proposals = min(top_k or limit, limit)
    values = BOX_COLUMNS + EXTRA_COLUMNS  # for each proposal
    bits_row = 4096 if scale == 1 else 8192  # bytes, for 32,768 or 65,536 superpixels
    bits_width = min(proposals * bits_row, 2**24 * scale)
    arrays = [
        per_image("boxes", "<f4", proposals * values, min(proposals, 1024) * values),
        per_image("labels", "<u2", max(2**19, resolution**2), 2**16),
        per_image("bits", "<u1", bits_width, min(proposals * 128, 2**17)),
        per_shard("causes", "<u1", CAUSE_BYTES),
        per_shard("info", "<u4", len(Info._fields)),
    ]
    return {array.name: array for array in arrays}


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
