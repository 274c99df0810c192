"""A store's list of images, read in small blocks so that no process holds all of it."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np

from regionmill.storage.store.records import Entry
from regionmill.storage.store.shards import Shards


class Keys(Sequence[str]):
    """The keys in order. It behaves as a list, and finds a key without a search."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._count = shards.manifest.count
        self._hashes: np.ndarray | None = None

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        chosen = range(self._count)[index]
        if isinstance(chosen, int):
            return self._texts(chosen, chosen + 1)[0]
        if not chosen:
            return []
        low, high = sorted((chosen[0], chosen[-1]))
        return self._texts(low, high + 1)[:: chosen.step]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, self._count, 16384):
            yield from self[start : start + 16384]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.find(key) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keys | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:]) if self._count <= 6 else f"{repr(self[:5])[:-1]}, ..., {self[-1]!r}]"

    def __reduce__(self) -> tuple[type[Keys], tuple[Shards]]:
        return Keys, (self._shards,)

    def find(self, key: str) -> int | None:
        """The position of a key, or None."""
        if self._hashes is None:
            self._hashes = self._shards.list_rows("key_hashes", 0, self._count)[:, 0]
        candidates = np.flatnonzero(self._hashes == zlib.crc32(key.encode(errors="replace")))
        return next((position for position in candidates.tolist() if self[position] == key), None)

    def entries(self, start: int, stop: int) -> list[Entry]:
        numbers = self._shards.list_rows("entries", start, stop).tolist()
        return [
            Entry(position, key, image_id, None if offset < 0 else (offset, length))
            for position, key, (image_id, offset, length) in zip(
                range(start, stop), self._texts(start, stop), numbers, strict=True
            )
        ]

    def _texts(self, start: int, stop: int) -> list[str]:
        rows = self._shards.list_rows("keys", start, stop)
        return [text.decode() for text in rows.view(f"S{rows.shape[1]}")[:, 0].tolist()]
