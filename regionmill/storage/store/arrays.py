"""The bytes of a two-dimensional Zarr v3 array under the sharding codec.

zarr-python is the tests' oracle. Shards go through this module, which is tens of times faster on
random reads, safe after a fork, and quick to import.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import zstd

ZSTD_LEVEL = 3  # level 6 saves an eighth of the bytes, and slows `fast` by 3%
_ABSENT = 2**64 - 1
_INDEX_ENTRY = struct.Struct("<QQ")  # an inner chunk's offset and length
_LONGEST_CHUNK, _LONGEST_FILE = 2**26, 2**48  # an index that says more is damaged
_FRAME_START = b"\x28\xb5\x2f\xfd"  # of every zstd frame

Chunks = Sequence[bytes]  # the compressed inner chunks of one block, left to right
Ranges = Callable[[int, int], bytes]  # reads a file from a start up to a stop


class Corrupt(Exception):
    """A shard's bytes are not those that were written."""


@dataclass(frozen=True)
class Array:
    """An array of one row per image, cut into shards of rows, and those into blocks of rows.

    A block is a strip of inner chunks. Rows are far wider than most images need, and the chunks
    past the end of the data are absent, so any count is held without padding.
    """

    name: str
    dtype: str
    width: int
    shard_rows: int
    block_rows: int
    chunk_width: int

    def file(self, shard: int) -> str:
        return f"{self.name}/c.{shard}.0"

    def encode(self, values: np.ndarray) -> list[bytes]:
        """Compress one block, given as up to `block_rows` rows of up to `width` values."""
        chunks = []
        for start in range(0, values.shape[1], self.chunk_width):
            part = values[:, start : start + self.chunk_width]
            padded = np.zeros((self.block_rows, self.chunk_width), self.dtype)
            padded[: part.shape[0], : part.shape[1]] = part
            chunks.append(compress(padded))
        return chunks

    def decode(self, chunks: Chunks) -> np.ndarray:
        """One block's rows, as far to the right as its chunks reach."""
        values = np.empty((len(chunks), self.block_rows, self.chunk_width), self.dtype)
        for chunk, target in zip(chunks, values, strict=True):
            zstd.decompress(unsealed(chunk), target)
        return values.swapaxes(0, 1).reshape(self.block_rows, len(chunks) * self.chunk_width)

    def decode_file(self, data: bytes) -> np.ndarray:
        """The rows of a whole shard file that holds a single block."""
        return self.decode(self.fetch(self.unpack(data), 0))

    def pack(self, blocks: Sequence[Chunks]) -> bytes:
        """A shard's file: the index, then the chunks of its blocks in order."""
        index = np.full(
            (self.shard_rows // self.block_rows, self._chunks_in_block, 2), _ABSENT, "<u8"
        )
        offset = self.index_bytes
        for block, chunks in enumerate(blocks):
            for column, chunk in enumerate(chunks):
                index[block, column] = offset, len(chunk)
                offset += len(chunk)
        return b"".join([sealed(index.tobytes()), *(c for chunks in blocks for c in chunks)])

    def unpack(self, data: bytes) -> Ranges:
        """Check a whole shard file's index, and return the file in the form that `fetch` takes."""
        unsealed(data[: self.index_bytes])
        return in_memory(data)

    def fetch(self, read: Ranges, block: int) -> list[bytes]:
        """One block's chunks, by reading only its own part of the index."""
        size = self._chunks_in_block * _INDEX_ENTRY.size
        index = read(block * size, (block + 1) * size)
        if len(index) < size:
            raise Corrupt("is cut short")
        chunks = []
        for offset, length in _INDEX_ENTRY.iter_unpack(index):
            if offset == _ABSENT:
                break
            if not 4 < length < _LONGEST_CHUNK or offset >= _LONGEST_FILE:
                raise Corrupt("has a broken index")
            chunks.append(read(offset, offset + length))
        return chunks

    def metadata(self, rows: int) -> dict[str, Any]:
        """The array's `zarr.json`."""
        little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
        compressed = {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}}
        sharding = {
            "chunk_shape": [self.block_rows, self.chunk_width],
            "codecs": [little_endian, compressed, {"name": "crc32c"}],
            "index_codecs": [little_endian, {"name": "crc32c"}],
            "index_location": "start",
        }
        shard_shape = [self.shard_rows, self.width]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [rows, self.width],
            "dimension_names": ["image", f"{self.name}_column"],
            "data_type": np.dtype(self.dtype).name,
            "fill_value": 0,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": {},
        }

    @property
    def index_bytes(self) -> int:
        """The length of the index at the start of a shard's file, with its checksum."""
        return self.shard_rows // self.block_rows * self._chunks_in_block * _INDEX_ENTRY.size + 4

    @property
    def _chunks_in_block(self) -> int:
        """The number of inner chunks in a block."""
        return self.width // self.chunk_width


def in_memory(data: bytes) -> Ranges:
    """A file that has been read whole, in the form that `Array.fetch` takes."""
    return lambda start, stop: data[start:stop]


def compress(values: np.ndarray) -> bytes:
    """One chunk of any size."""
    return sealed(zstd.compress(np.ascontiguousarray(values), ZSTD_LEVEL))


def decompress(chunk: bytes, dtype: str) -> np.ndarray:
    """The values of one chunk, flat, however many it holds."""
    return np.frombuffer(zstd.decompress(unsealed(chunk)), dtype)


def split(data: bytes) -> list[bytes]:
    """Cut adjacent chunks apart without the index: each ends with its checksum, before a frame."""
    chunks = []
    start = cut = 0
    while (cut := data.find(_FRAME_START, cut + 1)) > 0:
        if cut - start > 4 and sealed(data[start : cut - 4]) == data[start:cut]:
            chunks.append(data[start:cut])
            start = cut
    return [*chunks, data[start:]]


def checksum(chunks: Chunks) -> int:
    """One number for a block: the CRC-32 of its chunks' own checksums."""
    return zlib.crc32(b"".join([chunk[-4:] for chunk in chunks]))


def verify(chunks: Chunks) -> None:
    for chunk in chunks:
        unsealed(chunk)


def sealed(data: bytes) -> bytes:
    """Append the CRC-32C."""
    return data + google_crc32c.value(data).to_bytes(4, "little")


def unsealed(chunk: bytes) -> bytes:
    """Check the CRC-32C at the end, and return what precedes it."""
    data = chunk[:-4]
    if not data or google_crc32c.value(data) != int.from_bytes(chunk[-4:], "little"):
        raise Corrupt("fails its checksum")
    return data
