"""Stream the entries of COCO results and of SA-1B's files, which may be larger than memory."""

from __future__ import annotations

import codecs
import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any, NamedTuple

import ijson
import numpy as np

from regionmill.jit import kernel
from regionmill.storage import coco, coco_masks, files, sa1b
from regionmill.storage.exports import index

MAX_DEPTH = 64  # of lists and objects in one another; results need five
_EXPORT_FORMATS = ("coco", "coco-dataset", "sa1b", "run")  # the last is of `run --coco`


class NamedImage(NamedTuple):
    """An image that results name. Only an export's index tells how it is turned."""

    name: str
    exif: int = 1
    orientation: str = "stored"  # the frame of its results
    store_orientation: str = "stored"  # that of the store that they were exported from


ImageReference = coco.Id | NamedImage


@dataclass
class Batch:
    """Some of one image's entries, field by field.

    An object for each entry would keep Python's garbage collector busy for a quarter of the time.
    """

    scores: list[float] = field(default_factory=list)
    boxes: dict[int, tuple[float, float, float, float]] = field(default_factory=dict)  # by entry
    masks: dict[int, Any] = field(default_factory=dict)  # compressed RLE's text, or as written
    sizes: set[tuple[int, int]] = field(default_factory=set)  # that the RLEs state

    def append(self, entry: coco.Annotation) -> None:
        """Add an entry. Raises `ValueError`, among others, if it is malformed."""
        number, score = len(self.scores), entry.get("score")
        score = float((entry.get("predicted_iou") or 0) if score is None else score)
        if not math.isfinite(score):
            raise ValueError("its score is not a finite number")
        self.scores.append(score)
        box = entry.get("bbox")
        mask: Any = entry.get("segmentation")
        if box:
            self.boxes[number] = coco.as_box(box)
        elif mask is None:
            raise ValueError("it has neither a segmentation nor a bbox")
        if coco_masks.has_outline(mask):
            if size := coco_masks.own_size(mask):
                self.sizes.add(size)
            is_compressed = size is not None and isinstance(mask["counts"], str)
            self.masks[number] = mask["counts"] if is_compressed else mask


class Results:
    """A results file or a folder of them. Iterating gives each entry with its image.

    Attributes
    ----------
    indexed : list of NamedImage, or None
        If these are exports, all their images that had proposals.
    failed : list of str
        The keys of the images that those exports' stores have no proposals for.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.failed: list[str] = []
        self._files: dict[str, dict[coco.Id, NamedImage] | None] = {}
        indexes = self._list_folder() if files.is_folder(url) else self._list_file()
        self.indexed: list[NamedImage] | None = None
        if all(by_id is not None for by_id in indexes):
            self.indexed = [image for by_id in indexes if by_id for image in by_id.values()]

    def __iter__(self) -> Iterator[tuple[ImageReference, coco.Annotation]]:
        for url, by_id in self._files.items():
            name = url.removeprefix(f"{self.url}/") if url != self.url else posixpath.basename(url)
            with coco.naming_bad_fields(url, "a result"):
                if by_id is None:
                    yield from _entries(url, name, use_names=True)
                    continue
                for image_id, entry in _entries(url, name, use_names=False):
                    if image_id not in by_id:
                        raise files.refusal(url, f"its index lacks the image_id {image_id!r}")
                    yield by_id[image_id], entry  # type: ignore[index]

    def batches(self, size: int) -> Iterator[tuple[ImageReference, Batch]]:
        """Read `size` entries at a time, and give each image's among them."""
        entries = iter(self)
        while True:
            by_image: dict[ImageReference, Batch] = defaultdict(Batch)
            with coco.naming_bad_fields(self.url, "a result"):
                for image, entry in islice(entries, size):
                    by_image[image].append(entry)
            if not by_image:
                return
            yield from by_image.items()

    def _list_file(self) -> list[dict[coco.Id, NamedImage] | None]:
        self._files[self.url] = self._read_index(self.url)
        return list(self._files.values())

    def _list_folder(self) -> list[dict[coco.Id, NamedImage] | None]:
        found = {f"{self.url}/{name}" for name in files.walk(self.url, {".json", ".jsonl"})}
        urls = sorted(url for url in found if files.extension(url) == ".json")
        if not urls:
            raise files.refusal(self.url, "is neither a store nor a folder of JSON results")
        if (by_id := self._read_index(self.url)) is not None:
            self._files = dict.fromkeys(urls, by_id)
            return [by_id]
        for url in urls:
            has_index = index.location(url, False) in found
            self._files[url] = self._read_index(url) if has_index else None
        return list(self._files.values())

    def _read_index(self, url: str) -> dict[coco.Id, NamedImage] | None:
        found = index.read(url)
        if found is None:
            return None
        if found.format not in _EXPORT_FORMATS:
            cause = f"is a {found.format} export: evaluate its store, or an export as coco"
            raise files.refusal(url, cause)
        if not found.finished:
            raise files.refusal(url, "is an unfinished export; repeat the command that wrote it")
        self.failed += found.failed
        return {
            row.image_id: NamedImage(row.key, row.exif, row.orientation, found.store_orientation)
            for row in found.rows
        }


def _entries(
    url: str, name: str, use_names: bool
) -> Iterator[tuple[ImageReference, coco.Annotation]]:
    """The entries of a results list, of a whole COCO data set, or of one image's file.

    The last two number their images in their own way, so with `use_names` they go by file name.
    """
    with files.refusing(url), files.open_file(url) as file:
        head = file.read(4096)
        if b"\0" in head:
            raise files.refusal(url, files.NOT_UTF8)
        start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0

        def items(prefix: str) -> Iterator[Any]:
            file.seek(start)
            return ijson.items(_ShallowJson(file, url), prefix, use_float=True)

        try:
            is_list = not head[start:].lstrip().startswith(b"{")
            own_image: dict[str, Any] = {}
            if not is_list and b'"image"' in head:
                own_image = next(items("image"), {})
            names = {}
            if use_names and not is_list and not own_image:
                listed = map(coco.read_image, items("images.item"))
                names = {coco.plain_id(image.id): NamedImage(image.file_name) for image in listed}
                if not names:  # SA-1B's form with sorted keys has its image last
                    own_image = next(items("image"), {})
            sole_image: ImageReference = NamedImage(sa1b.image_name(name, own_image))
            if not use_names:
                sole_image = own_image.get("image_id", "")
            for entry in items("item" if is_list else "annotations.item"):
                if own_image or ("image_id" not in entry and "segmentation" in entry):
                    yield sole_image, sa1b.without_box(entry)
                    continue
                image_id = entry["image_id"]
                if type(image_id) is not int:
                    image_id = coco.as_id(image_id)
                yield names.get(coco.plain_id(image_id), image_id) if names else image_id, entry
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            raise files.refusal(url, f"not valid JSON: {cause}") from None


class _ShallowJson:
    """A file that refuses deep nesting, for which ijson needs memory by the depth squared."""

    def __init__(self, file: IO[bytes], url: str) -> None:
        self.file, self.url = file, url
        self.state = 0, False, False

    def read(self, size: int) -> bytes:
        data = self.file.read(size)
        self.state = _follow_nesting(np.frombuffer(data, np.uint8), *self.state)
        if self.state[0] > MAX_DEPTH:
            raise files.refusal(self.url, f"not results: it is nested over {MAX_DEPTH} levels deep")
        return data


@kernel
def _follow_nesting(
    text: np.ndarray, depth: int, in_string: bool, escaped: bool
) -> tuple[int, bool, bool]:
    """The state after a piece of JSON, or at the place where it gets too deep."""
    for character in text:
        if escaped:
            escaped = False
        elif character == ord('"'):
            in_string = not in_string
        elif in_string:
            escaped = character == ord("\\")
        elif character == ord("[") or character == ord("{"):
            depth += 1
            if depth > MAX_DEPTH:
                break
        elif character == ord("]") or character == ord("}"):
            depth -= 1
    return depth, in_string, escaped
