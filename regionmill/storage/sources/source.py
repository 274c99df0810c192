"""A list of images, and how to read each one's bytes."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from regionmill.storage import files


@dataclass(frozen=True)
class Origin:
    """Where the images of a source lie. With a key (and a span, in a tar) it finds their bytes."""

    kind: str  # folder, list, voc, coco or tar
    root: str  # the absolute path or URL of the folder that keys are relative to
    suffixes: Sequence[str] = ("",)  # what a file's name adds to its key: VOC's keys are stems
    stamp: str = ""  # of a set of tars: equal stamps mean that none was written since

    @property
    def annotated(self) -> bool:
        """Whether this is a labelled data set, whose labels refer to the stored pixels."""
        return self.kind in ("voc", "coco")

    def as_dict(self) -> dict[str, Any]:
        """Plain JSON without credentials; `Origin(**that)` restores it."""
        root = files.without_credentials(self.root)
        return asdict(self) | {"root": root, "suffixes": list(self.suffixes)}

    def moved(self, root: str | os.PathLike[str]) -> Origin:
        """The same images under another root: their folder, the VOC root, or their one tar."""
        url = files.normalize(root)
        if self.kind == "voc" and files.is_folder(f"{url}/JPEGImages"):
            url = f"{url}/JPEGImages"
        elif self.kind in ("tar", "list") and files.is_file(url):
            url = posixpath.dirname(url)
        return replace(self, root=url)

    def url(self, key: str) -> str:
        """The file that holds an image: its own, or its tar."""
        if self.kind == "tar":
            return files.resolve(self.root, key[: key.lower().index(".tar/") + len(".tar")])
        if self.kind in ("list", "coco"):
            key = key.replace("\\", "/")  # as written on Windows
        return files.resolve(self.root, key) if self.kind != "folder" else f"{self.root}/{key}"

    def path(self, key: str) -> str:
        """The image's name with its extension, as exports give it."""
        return key + self.suffixes[0]

    def read(
        self, key: str, span: Sequence[int] | np.ndarray | None = None, most: int | None = None
    ) -> bytes:
        """An image's bytes, or the first `most`. `OSError` if the system cannot read them."""
        url = self.url(key)
        if self.kind == "tar":
            assert span is not None
            offset, length = map(int, span)
            return files.read(url, offset, offset + min(length, most or length))
        for suffix in self.suffixes[:-1]:
            with suppress(FileNotFoundError):
                return files.read(url + suffix, None, most)
        return files.read(url + self.suffixes[-1], None, most)


@dataclass(frozen=True, eq=False)
class Source:
    """Images in a fixed order. A slice is small, and is what a worker gets."""

    origin: Origin
    keys: list[str]
    ids: np.ndarray  # int64 (n,): the annotations' image ids, or else the positions
    spans: np.ndarray | None = None  # int64 (n, 2): the offset and length of each tar member
    category_id: int = 1  # the least of a COCO file's categories

    @classmethod
    def numbered(cls, origin: Origin, keys: list[str], spans: np.ndarray | None = None) -> Source:
        return cls(origin, keys, np.arange(len(keys), dtype=np.int64), spans)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, part: slice) -> Source:
        spans = None if self.spans is None else self.spans[part].copy()
        return Source(self.origin, self.keys[part], self.ids[part].copy(), spans, self.category_id)

    def read(self, index: int, most: int | None = None) -> bytes:
        """The bytes of the image at a position."""
        span = None if self.spans is None else self.spans[index]
        return self.origin.read(self.keys[index], span, most)


# Gives the listing that a store holds, if it was made from tars with this origin's stamp.
Known = Callable[[Origin], Source | None]
