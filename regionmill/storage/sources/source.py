"""A list of images in a fixed order."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regionmill.storage.sources.classes import Classes
from regionmill.storage.sources.origin import Origin
from regionmill.storage.sources.stats import FileStats


@dataclass(frozen=True, eq=False)
class Source:
    """Images in a fixed order. A slice is small, and is what a worker gets.

    Attributes
    ----------
    origin : Origin
    keys : list of str
    ids : ndarray of int64, shape (n,)
        The annotations' image ids if they are all integers, and else the positions.
    spans : ndarray of int64, shape (n, 2), optional
        Each image's place in its archive.
    category_id : int or str
        The least of a COCO file's categories.
    stats : FileStats, optional
        Sizes and versions, where they came with the listing. `stat` gives them for any source.
    classes : Classes, optional
        The labels of WebDataset samples or of Parquet rows.
    given_ids : list of int or str, optional
        A COCO file's image ids, as it gives them.
    passed_over : tuple of str
        A sentence for each kind of thing that the listing left out.
    """

    origin: Origin
    keys: list[str]
    ids: np.ndarray
    spans: np.ndarray | None = None
    category_id: int | str = 1
    stats: FileStats | None = None
    classes: Classes | None = None
    given_ids: list[int | str] | None = None
    passed_over: tuple[str, ...] = ()

    @classmethod
    def numbered(cls, origin: Origin, keys: list[str], spans: np.ndarray | None = None) -> Source:
        """Return a source whose ids are its positions."""
        return cls(origin, keys, np.arange(len(keys), dtype=np.int64), spans)

    def renumbered(self) -> Source:
        """Return these images with their positions as ids."""
        return replace(self, ids=np.arange(len(self), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, part: slice | Sequence[int] | np.ndarray) -> Source:
        """Return the images in a slice, or at some positions."""
        chosen = range(len(self))[part] if isinstance(part, slice) else part
        index = np.asarray(chosen, np.int64)
        positions = index.tolist()
        given_ids = self.given_ids
        return replace(
            self,
            keys=[self.keys[position] for position in positions],
            ids=self.ids[index],
            spans=None if self.spans is None else self.spans[index],
            stats=None if self.stats is None else self.stats[index],
            classes=None if self.classes is None else self.classes.at(index),
            given_ids=None if given_ids is None else [given_ids[i] for i in positions],
        )

    def stat(self) -> FileStats:
        """Return the images' sizes and versions, looking them up unless the listing gave them."""
        return self.origin.stat(self.keys) if self.stats is None else self.stats

    def read(self, index: int, most: int | None = None) -> bytes:
        """Return the bytes of the image at a position, as `Origin.read` does."""
        span = None if self.spans is None else self.spans[index]
        return self.origin.read(self.keys[index], span, most)

    def read_many(
        self, indices: Iterable[int] | None = None
    ) -> Generator[bytes | OSError, None, None]:
        """Yield the bytes of the images at some positions, or all, as `Origin.read_many` does."""
        chosen = self if indices is None else self[list(indices)]
        return self.origin.read_many(chosen.keys, chosen.spans)


# A function that returns a store's earlier listing of the tars at an origin, if it has one.
Known = Callable[[Origin], Source | None]
