"""Make a store, and write its shards."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.sources import Source
from regionmill.storage.store.arrays import ZSTD_LEVEL, Array, Chunks, checksum
from regionmill.storage.store.manifest import LIST_ARRAYS, ROOT_FILE, RUNS, Manifest
from regionmill.storage.store.records import CAUSE_BYTES, DATA_ARRAYS, Info, Status

if TYPE_CHECKING:
    from regionmill.regions.proposals import Proposals

_CREDENTIALS = re.compile(r"://[^/]*@|\?.*(signature|sig|token|key|credential)=", re.IGNORECASE)


class Row(NamedTuple):
    """One image's result, compressed and ready for its shard."""

    info: Info
    chunks: dict[str, Chunks]
    cause: str = ""

    @classmethod
    def of(
        cls, manifest: Manifest, proposals: Proposals, exif: int, image_checksum: tuple[int, int]
    ) -> Row:
        from regionmill.regions.compaction import compacted  # Dask's workers need no Numba

        cells, bits = compacted(proposals.label_map, proposals.bits)
        boxes = np.column_stack([proposals.boxes, proposals.scores, proposals.predicted_iou])
        chunks: dict[str, Chunks] = {}
        for name, values in zip(DATA_ARRAYS, (boxes, cells, bits), strict=True):
            array = manifest.arrays[name]
            if values.size > array.width:
                return cls.failed(Status.BAD, f"too many {name} for the store; set a lower top_k")
            chunks[name] = array.encode(values.reshape(1, -1))
        sizes = (*proposals.size, exif, len(proposals), *cells.shape, bits.shape[1])
        checksums = (*image_checksum, *map(checksum, chunks.values()))
        return cls(Info._make((Status.OK, *sizes, *checksums)), chunks)

    @classmethod
    def failed(cls, status: Status, cause: str) -> Row:
        return cls(Info(status), dict.fromkeys(DATA_ARRAYS, ()), files.redact(cause))


def write_shard(url: str, manifest: Manifest, shard: int, rows: Sequence[Row]) -> None:
    """Write a shard's data, then its `info`, which marks it as done.

    Each file is replaced whole, and equal rows give equal bytes, so writers need no lock.
    """

    def write(name: str, blocks: Sequence[Chunks]) -> None:
        array = manifest.arrays[name]
        files.write(files.join(url, array.file(shard)), array.pack(blocks))

    with ThreadPoolExecutor() as threads:  # the core is idle while they sync or upload
        list(threads.map(lambda name: write(name, [r.chunks[name] for r in rows]), DATA_ARRAYS))
    causes, info = manifest.arrays["causes"], manifest.arrays["info"]
    failures = any(row.cause for row in rows)
    if failures:
        write("causes", [causes.encode(_text_rows([row.cause for row in rows], CAUSE_BYTES))])
    write("info", [info.encode(np.array([row.info for row in rows], info.dtype))])
    if not failures:
        files.remove(files.join(url, causes.file(shard)))


def unmark_shard(url: str, manifest: Manifest, shard: int) -> None:
    """Make the next run rebuild a shard."""
    files.remove(files.join(url, manifest.arrays["info"].file(shard)))


def unmark_list(url: str) -> None:
    """Make the next run write the list of images and the metadata again."""
    files.remove(files.join(url, RUNS, ROOT_FILE))


def existing_manifest(url: str) -> Manifest | None:
    """The manifest of the store at `url`, None if the place is free, and else a refusal."""
    if (manifest := Manifest.read(url)) is not None:
        return manifest
    others = [name for name in files.names(url) if not files.is_partial(name)]
    # Another part of the same job may have claimed the place since the first look.
    if others and (manifest := Manifest.read(url)) is None:
        raise RegionmillError(f"{files.redact(url)}: is not a store, and holds {others[0]!r}")
    return manifest


def refuse_differences(url: str, differences: Sequence[str]) -> None:
    if differences:
        made = " and ".join(differences)
        raise RegionmillError(f"{files.redact(url)}: was made with {made}; name a new store")


def create_or_continue(url: str, asked: Manifest, source: Source) -> Manifest:
    """Make the store, or check that the one that is there is the same. Many may do so at once.

    The root file is a claim that one writer wins. All that follows it is the same whoever writes
    it, so each run completes what it finds unfinished.
    """
    if existing_manifest(url) is None:
        _refuse_credentials(source)
        files.write(files.join(url, ROOT_FILE), _metadata(asked)[ROOT_FILE], replace=False)
    manifest = Manifest.read(url)
    assert manifest is not None
    refuse_differences(url, manifest.differences(asked))
    if not files.exists(files.join(url, RUNS, ROOT_FILE)):
        write_list(url, manifest, source)
    return manifest


def write_list(url: str, manifest: Manifest, source: Source) -> None:
    """Write the list of images and each array's metadata."""
    keys, hashes, entries = (manifest.arrays[name] for name in LIST_ARRAYS)
    numbers = np.full((len(source), 3), -1, entries.dtype)
    numbers[:, 0] = source.ids
    if source.spans is not None:
        numbers[:, 1:] = source.spans
    crcs = np.fromiter(map(zlib.crc32, map(str.encode, source.keys)), hashes.dtype, len(source))

    def write(array: Array, rows_of: Callable[[slice], np.ndarray]) -> None:
        step = array.block_rows
        blocks = [array.encode(rows_of(slice(i, i + step))) for i in range(0, len(source), step)]
        files.write(files.join(url, array.file(0)), array.pack(blocks))

    write(keys, lambda part: _text_rows(source.keys[part], keys.width))
    write(hashes, lambda part: crcs[part, None])
    write(entries, lambda part: numbers[part])
    for name, data in _metadata(manifest).items():
        if name != ROOT_FILE:
            files.write(files.join(url, name), data)


def _text_rows(texts: Sequence[str], width: int) -> np.ndarray:
    return np.array([text.encode() for text in texts], f"S{width}").view("u1").reshape(-1, width)


def _refuse_credentials(source: Source) -> None:
    for key in source.keys:
        if "://" in key and _CREDENTIALS.search(key):
            raise RegionmillError(
                f"{files.redact(key)}: its URL holds credentials, which the store would keep as "
                "its key; give them through fsspec's configuration instead"
            )


def _metadata(manifest: Manifest) -> dict[str, bytes]:
    """Every `zarr.json` of a store, as zarr-python writes them, with that of the runs last."""
    import zarr
    from zarr.codecs import BytesCodec, Crc32cCodec, ShardingCodec, ZstdCodec

    written: dict[str, Any] = {}
    root = zarr.create_group(written, attributes=manifest.as_attributes())
    for array in manifest.arrays.values():
        root.create_array(
            array.name,
            shape=(manifest.count, array.width),
            dtype=array.dtype,
            chunks=(array.shard_rows, array.width),
            chunk_key_encoding={"name": "default", "separator": "."},
            serializer=ShardingCodec(
                chunk_shape=(array.block_rows, array.chunk_width),
                codecs=[BytesCodec(), ZstdCodec(level=ZSTD_LEVEL), Crc32cCodec()],
                index_location="start",
            ),
            compressors=None,
            fill_value=0,
        )
    root.create_group(RUNS)
    return {name: buffer.to_bytes() for name, buffer in written.items()}
