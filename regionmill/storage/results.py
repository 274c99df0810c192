"""Stream the entries of COCO results and of SA-1B's files, which may be larger than memory."""

from __future__ import annotations

import codecs
import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import IO, Any, NamedTuple

import ijson
import numpy as np

from regionmill.jit import kernel
from regionmill.storage import coco, coco_masks, files, sa1b
from regionmill.storage.exports import index

MAX_DEPTH = 64  # of lists and objects in one another; results need five
_EXPORT_FORMATS = ("coco", "coco-dataset", "sa1b", "run")  # the last is of `run --coco`
_GROUP_ENTRIES = 200  # that are held as dictionaries at once; more keep the collector busy


class NamedImage(NamedTuple):
    """An image that results name. Only an export's index tells how it is turned."""

    name: str
    exif: int = 1
    orientation: str = "stored"  # the frame of its results


ImageReference = coco.Id | NamedImage


class _Group(NamedTuple):
    """Entries of one image that follow one another in a file."""

    image: ImageReference
    size: coco_masks.Size | None  # if the file is a data set that states it
    entries: list[coco.Annotation]


@dataclass
class Batch:
    """Some of one image's entries, field by field. An entry may lack its box or its mask."""

    scores: list[float] = field(default_factory=list)
    boxes: list[tuple[float, float, float, float] | None] = field(default_factory=list)
    masks: list[str | coco_masks.Outline | None] = field(default_factory=list)  # str: RLE's counts
    sizes: set[tuple[Any, ...]] = field(default_factory=set)  # that the RLEs state
    listed_size: coco_masks.Size | None = None  # that a data set's list of images states

    def append(self, entry: coco.Annotation) -> None:
        """Add an entry. Raises `ValueError`, among others, if it is malformed."""
        score = entry.get("score")
        score = float((entry.get("predicted_iou") or 0) if score is None else score)
        if not math.isfinite(score):
            raise ValueError("its score is not a finite number")
        box, segmentation = entry.get("bbox"), entry.get("segmentation")
        if not box and segmentation is None:
            raise ValueError("it has neither a segmentation nor a bbox")
        mask: str | coco_masks.Outline | None = coco_masks.outline(segmentation)
        if isinstance(mask, dict):
            self.sizes.add(tuple(mask["size"]))
            mask = mask["counts"] if isinstance(mask["counts"], str) else mask
        self.scores.append(score)
        self.boxes.append(coco.as_box(box) if box else None)
        self.masks.append(mask)

    def size(self) -> coco_masks.Size | None:
        """Return the image's height and width, if anything states them. Raises `ValueError`."""
        sizes = sorted({(int(height), int(width)) for height, width in self.sizes})
        if len(sizes) > 1:
            raise ValueError(f"its masks have both the sizes {sizes[0][::-1]} and {sizes[1][::-1]}")
        size = sizes[0] if sizes else self.listed_size
        if size is not None:
            coco_masks.check_size(size)
        return size


class Results:
    """A results file, or a folder of them.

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
        self._indexed: list[NamedImage] = []
        # Each file's images by id, if it is an export.
        self._indexes = self._list_folder() if files.is_folder(url) else {url: self._index(url)}
        self.indexed = None if None in self._indexes.values() else self._indexed

    def images(self) -> set[ImageReference]:
        """Read all the files for the images that they name."""
        return {group.image for group in self._groups()}

    def batches(self, size: int) -> Iterator[tuple[ImageReference, Batch]]:
        """Read about `size` entries at a time, and yield each image's among them."""
        by_image: dict[ImageReference, Batch] = defaultdict(Batch)
        held = 0
        for image, listed_size, entries in self._groups():
            batch = by_image[image]
            batch.listed_size = listed_size
            with coco.naming_bad_fields(self.url, "a result"):
                for entry in entries:
                    batch.append(entry)
            held += len(entries)
            if held >= size:
                yield from by_image.items()
                by_image, held = defaultdict(Batch), 0
        yield from by_image.items()

    def _groups(self) -> Iterator[_Group]:
        for url, by_id in self._indexes.items():
            name = posixpath.basename(url) if url == self.url else url.removeprefix(f"{self.url}/")
            naming = coco.naming_bad_fields(url, "a result")
            with naming, files.refusing(url), files.open_file(url) as file:
                yield from _ResultsFile(file, url).groups(name, by_id)

    def _list_folder(self) -> dict[str, dict[coco.Id, NamedImage] | None]:
        found = {f"{self.url}/{name}" for name in files.walk(self.url, {".json", ".jsonl"})}
        urls = sorted(url for url in found if files.extension(url) == ".json")
        if not urls:
            raise files.refusal(self.url, "is neither a store nor a folder of JSON results")
        of_folder = self._index(self.url)
        if of_folder is not None:
            return dict.fromkeys(urls, of_folder)
        with_index = {url for url in urls if index.location(url, False) in found}
        return {url: self._index(url) if url in with_index else None for url in urls}

    def _index(self, url: str) -> dict[coco.Id, NamedImage] | None:
        """Return an export's images by id, and note them and those that failed."""
        found = index.read(url)
        if found is None:
            return None
        if found.format not in _EXPORT_FORMATS:
            cause = f"is a {found.format} export: evaluate its store, or an export as coco"
            raise files.refusal(url, cause)
        if not found.finished:
            raise files.refusal(url, "is an unfinished export; repeat the command that wrote it")
        by_id = {row.image_id: NamedImage(row.key, row.exif, row.orientation) for row in found.rows}
        self.failed += found.failed
        self._indexed += by_id.values()
        return by_id


class _ResultsFile:
    """An open results list, whole COCO data set, or file of one image's masks."""

    def __init__(self, file: IO[bytes], url: str) -> None:
        self.file, self.url = file, url
        self.head = file.read(4096)
        if b"\0" in self.head:
            raise files.refusal(url, files.NOT_UTF8)
        self.start = len(codecs.BOM_UTF8) if self.head.startswith(codecs.BOM_UTF8) else 0
        self.is_list = not self.head[self.start :].lstrip().startswith(b"{")

    def groups(self, name: str, by_id: dict[coco.Id, NamedImage] | None) -> Iterator[_Group]:
        """Yield the entries with their images. `by_id` is the index, if this is an export.

        Without one, all but a results list number their images in their own way, so those go by
        their file names. `name` is this file's, which SAM's script takes from the image.
        """
        try:
            own_image, listed = self._images(is_export=by_id is not None)
            for entries in self._entries_by_image():
                image: ImageReference
                if own_image or sa1b.is_bare_mask(entries[0]):
                    image_id, size = own_image.get("image_id", ""), coco.stated_size(own_image)
                    image = NamedImage(sa1b.image_name(name, own_image))
                    entries = list(map(sa1b.without_box, entries))
                else:
                    image_id = coco.as_id(entries[0]["image_id"])
                    known = listed.get(coco.plain_id(image_id))
                    image = image_id if known is None else NamedImage(known.file_name)
                    size = None if known is None else known.size
                if by_id is not None and image_id not in by_id:
                    raise files.refusal(self.url, f"its index lacks the image_id {image_id!r}")
                yield _Group(image if by_id is None else by_id[image_id], size, entries)
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            raise files.refusal(self.url, f"not valid JSON: {cause}") from None

    def _entries_by_image(self) -> Iterator[list[coco.Annotation]]:
        """Yield short lists of entries that follow one another and have the same image_id."""
        entries = self._items("item" if self.is_list else "annotations.item")
        for _, same_image in groupby(entries, lambda entry: entry.get("image_id")):
            while some := list(islice(same_image, _GROUP_ENTRIES)):
                yield some

    def _images(self, is_export: bool) -> tuple[dict[str, Any], dict[coco.Id, coco.CocoImage]]:
        """Return the one image of a file in SA-1B's form, and a data set's images by id."""
        if self.is_list:
            return {}, {}
        own_image: dict[str, Any] = {}
        if b'"image"' in self.head:
            own_image = next(self._items("image"), {})
        # An export lists its images last, and only its polygons need the sizes from there.
        if own_image or (is_export and b'"counts"' in self.head):
            return own_image, {}
        listed = map(coco.read_image, next(self._items("images"), []))
        by_id = {coco.plain_id(image.id): image for image in listed}
        # SA-1B's form with sorted keys has its image last.
        return ({}, by_id) if by_id else (next(self._items("image"), {}), {})

    def _items(self, prefix: str) -> Iterator[Any]:
        """Stream the values at a path in the JSON, such as "annotations.item"."""
        self.file.seek(self.start)
        return ijson.items(_ShallowJson(self.file, self.url), prefix, use_float=True)


class _ShallowJson:
    """A file that refuses deep nesting, for which ijson needs memory by the depth squared."""

    def __init__(self, file: IO[bytes], url: str) -> None:
        self.file, self.url = file, url
        self.depth, self.in_string, self.escaped = 0, False, False

    def read(self, size: int) -> bytes:
        data = self.file.read(size)
        self.depth, self.in_string, self.escaped = _follow_nesting(
            np.frombuffer(data, np.uint8), self.depth, self.in_string, self.escaped
        )
        if self.depth > MAX_DEPTH:
            raise files.refusal(self.url, f"not results: it is nested over {MAX_DEPTH} levels deep")
        return data


@kernel
def _follow_nesting(
    text: np.ndarray, depth: int, in_string: bool, escaped: bool
) -> tuple[int, bool, bool]:
    """Return the state after a piece of JSON, or at the place where it gets too deep."""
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
