"""A store's list and its rows of `info` in memory, which spares each sample three reads."""

import numpy as np

from regionmill.storage.store.image import Image, record_of
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import DATA_ARRAYS, Entry, Info
from regionmill.storage.store.rows import Row

_KEYS_AT_ONCE = 16384
_NO_ID = -1  # samples go by key and position


class ImageTable:
    """All that it takes to find each image's file and proposals: its key and about 100 bytes.

    It holds only arrays, since a forked worker would copy each Python object that it touches.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows = store.live_rows()
        self._infos = _read_infos(store)
        self._key_bytes, self._key_starts = _read_keys(store)
        self._spans = None
        if store.origin.packed:
            self._spans = store.listed.entries()["span"].copy()

    def statuses(self) -> np.ndarray:
        """Return each image's status, by position."""
        return self._infos[self._rows, Info._fields.index("status")]

    def entry(self, position: int) -> Entry:
        start, stop = self._key_starts[position : position + 2].tolist()
        key = self._key_bytes[start : stop - 1].decode()
        span = None if self._spans is None else tuple(self._spans[self._rows[position]].tolist())
        return Entry(position, key, _NO_ID, span)

    def image(self, entry: Entry, masks: bool) -> Image:
        """Return a finished image. With `masks`, its arrays are fetched now and side by side."""
        shards = self._store.shards
        row = int(self._rows[entry.position])
        result = Row(Info(*self._infos[row].tolist()), {})
        if masks:
            chunks = shards.each(lambda name: shards.chunks(name, row, result.info), DATA_ARRAYS)
            result.chunks.update(zip(DATA_ARRAYS, chunks, strict=True))
        return Image(entry, record_of(result), self._store.origin, shards, row, result)


def _read_infos(store: Store) -> np.ndarray:
    """Return `info` by row, uint32 (rows, columns), with zeros for the shards that are not done."""
    columns = store.manifest.arrays["info"].width
    infos = np.zeros((store.shard_count, store.shard_size, columns), np.uint32)
    done = store.shards.marked()
    for shard, table in zip(done, store.shards.each(store.shards.info, done), strict=True):
        infos[shard] = table
    return infos.reshape(-1, columns)


def _read_keys(store: Store) -> tuple[bytes, np.ndarray]:
    """Return the keys as UTF-8 with a NUL after each, and where each starts and the last ends."""
    parts = []
    for start in range(0, len(store), _KEYS_AT_ONCE):
        keys = store.keys[start : start + _KEYS_AT_ONCE]
        parts.append("\0".join([*keys, ""]).encode())
    data = b"".join(parts)
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + 1
    return data, np.concatenate([[0], ends])
