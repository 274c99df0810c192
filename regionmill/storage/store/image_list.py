"""A store's whole list of images in memory, for making a store, updating it and merging."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regionmill.storage.sources import Source
from regionmill.storage.store import layout
from regionmill.storage.store.ids import is_int64
from regionmill.storage.store.keys import ListReader
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.records import ImageId
from regionmill.storage.store.rows import text_rows


@dataclass(eq=False)
class ImageList:
    """Every row of a store, those of removed images too. -1 stands for no value."""

    keys: list[str]
    ids: list[ImageId]
    spans: np.ndarray  # int64 (n, 2): where each image lies in its archive
    classes: np.ndarray  # int64 (n,): indices into the manifest's `classes`
    replaces: np.ndarray  # int64 (n,): the row of an image's earlier proposals, while it has none
    removed: np.ndarray  # uint32 (n,): the revision that removed a row, or 0

    @classmethod
    def of(cls, source: Source, ids: list[ImageId]) -> ImageList:
        """Return a row for each image of a source."""
        return cls(
            keys=source.keys,
            ids=ids,
            spans=spans_of(source),
            classes=classes_of(source),
            replaces=np.full(len(source), -1, np.int64),
            removed=np.zeros(len(source), np.uint32),
        )

    @classmethod
    def read(cls, reader: ListReader) -> ImageList:
        entries = reader.entries()
        return cls(
            keys=reader.keys(0, len(entries)),
            ids=reader.ids(0, entries),
            spans=entries["span"],
            classes=entries["class"],
            replaces=entries["replaces"],
            removed=reader.removed_in(),
        )

    @classmethod
    def joined(cls, parts: Sequence[ImageList]) -> ImageList:
        return cls(
            keys=[key for part in parts for key in part.keys],
            ids=[image_id for part in parts for image_id in part.ids],
            spans=np.concatenate([part.spans for part in parts]),
            classes=np.concatenate([part.classes for part in parts]),
            replaces=np.concatenate([part.replaces for part in parts]),
            removed=np.concatenate([part.removed for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.keys)

    def store_files(self, manifest: Manifest) -> dict[str, bytes]:
        """Return the list's files and all metadata by path, the root's last.

        `manifest` gives all that does not follow from the list.
        """
        numbers, text_ids = self._split_ids()
        entries = np.column_stack([numbers, self.spans, self.classes, self.replaces])
        hashes = np.fromiter(map(zlib.crc32, map(str.encode, self.keys)), np.uint32, len(self))
        key_width = max(map(len, map(str.encode, self.keys)))
        id_width = max(map(len, text_ids), default=0)
        rows_of: dict[str, Callable[[slice], np.ndarray]] = {
            "keys": lambda part: text_rows(self.keys[part], key_width),
            "key_hashes": lambda part: hashes[part, None],
            "entries": lambda part: entries[part],
            "removed": lambda part: self.removed[part, None],
            "text_ids": lambda part: text_rows(text_ids[part], id_width),
        }
        contents = {}
        arrays = layout.list_arrays(len(self), key_width, id_width)
        for name, array in arrays.items():
            step = array.block_rows
            parts = (slice(start, start + step) for start in range(0, len(self), step))
            blocks = [array.encode(rows_of[name](part)) for part in parts]
            contents[array.file(0)] = array.pack(blocks)
        removed = int(np.count_nonzero(self.removed))
        whole = replace(manifest, count=len(self), removed=removed, arrays=manifest.arrays | arrays)
        return contents | whole.metadata()

    def _split_ids(self) -> tuple[np.ndarray, list[str]]:
        """Return the `entries` column of ids, and the rows of `text_ids` if any id needs them."""
        if all(map(is_int64, self.ids)):
            return np.array(self.ids, np.int64), []
        numbers = [image_id if is_int64(image_id) else -1 for image_id in self.ids]
        texts = ["" if is_int64(image_id) else json.dumps(image_id) for image_id in self.ids]
        return np.array(numbers, np.int64), texts


def spans_of(source: Source) -> np.ndarray:
    """Return a source's spans as the list holds them, int64 (n, 2)."""
    return np.full((len(source), 2), -1, np.int64) if source.spans is None else source.spans


def classes_of(source: Source) -> np.ndarray:
    """Return a source's class indices as the list holds them, int64 (n,)."""
    if source.classes is None:
        return np.full(len(source), -1, np.int64)
    return source.classes.indices.astype(np.int64)
