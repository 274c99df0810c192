"""COCO's annotation file, and the ids and boxes in its entries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from regionmill.storage import files

Id = int | str
Annotation = dict[str, Any]  # as the file has it: tools differ in the fields that they write


class CocoImage(NamedTuple):
    id: Id
    file_name: str
    size: tuple[int, int] | None  # height and width


class Category(NamedTuple):
    name: str
    is_thing: bool  # as the panoptic set marks the countable ones


class Dataset(NamedTuple):
    images: list[CocoImage]
    annotations: list[Annotation]
    categories: dict[Id, Category]


def read_dataset(url: str, *, annotations: bool = True) -> Dataset:
    """Parse an annotation file. Without `annotations`, they are dropped as they are read."""
    content = files.read_json(url, object_hook=_compact if annotations else _unless_annotation)
    if not isinstance(content, dict) or not content.get("images"):
        raise files.refusal(url, 'not a COCO annotation file: it lists no "images"')
    with naming_bad_fields(url, "an image"):
        images = [read_image(entry) for entry in content["images"]]
    _refuse_repeats(url, "id", [plain_id(image.id) for image in images])
    _refuse_repeats(url, "file_name", [image.file_name for image in images])
    with naming_bad_fields(url, "a category"):
        listed = content.get("categories") or []
        categories = {as_id(entry["id"]): _read_category(entry) for entry in listed}
    entries = content.get("annotations") if annotations else None
    return Dataset(images, entries or [], categories)


def read_image(entry: dict[str, Any]) -> CocoImage:
    """Read one of a file's `images`."""
    # LVIS takes images from both of COCO's folders, and only the URL says from which.
    from_url = "/".join((entry.get("coco_url") or "").split("/")[-2:])
    file_name = str(entry.get("file_name") or from_url).strip()
    if not file_name:
        raise KeyError("file_name")
    if "\0" in file_name:
        raise ValueError(f"the file_name {file_name[:200]!r} holds a NUL character")
    return CocoImage(as_id(entry["id"]), file_name, stated_size(entry))


def stated_size(image: dict[str, Any]) -> tuple[int, int] | None:
    """Return an image's height and width, which some tools leave out or give as 0 or null."""
    height, width = (int(float(image.get(side) or 0)) for side in ("height", "width"))
    return (height, width) if height > 0 and width > 0 else None


def as_id(value: Any) -> Id:
    """Read an id and keep its JSON type, because COCOeval tells "7" from 7. 7.0 becomes 7."""
    if isinstance(value, int | float) and abs(value) < 2**63 and value == int(value):
        return int(value)
    if isinstance(value, str | int):
        return str(value)
    raise ValueError(f"{value!r:.200} is no id")


def plain_id(value: Any) -> Id:
    """Return an id for looking up: the same whether a tool wrote 7, 7.0 or "7"."""
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 100:
        value = int(value)
    return as_id(value)


def id_ranks(ids: Sequence[Id]) -> list[int]:
    """Return each id's place when they are sorted, as COCOeval sorts them."""
    in_order = sorted(ids, key=_numbers_first)
    rank_of = {value: rank for rank, value in enumerate(in_order)}
    return [rank_of[value] for value in ids]


def is_set(entry: dict[str, Any], flag: str) -> bool:
    """Return whether a flag such as `iscrowd` is true, however it is spelled."""
    return str(entry.get(flag)).strip().lower() in ("1", "1.0", "true", "yes")


def least_category(categories: Iterable[Id]) -> Id:
    """Choose a category for class-independent results: COCOeval drops those the truth lacks."""
    return min(categories, key=_numbers_first, default=1)


def as_box(bbox: Any) -> tuple[float, float, float, float]:
    """Turn COCO's x, y, width and height into corners."""
    x, y, width, height = map(float, bbox)
    if not (width >= 0 and height >= 0 and abs(x) + abs(y) + width + height < 2**31):
        raise ValueError(f"the bbox {bbox} is not x, y, width, height")
    return x, y, x + width, y + height


@contextmanager
def naming_bad_fields(url: str, entry: str) -> Iterator[None]:
    """Turn a missing or malformed field of some entry into one clear line."""
    try:
        yield
    except KeyError as error:
        raise files.refusal(url, f"{entry} has no {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise files.refusal(url, f"{entry} is malformed: {error}") from None


def _read_category(entry: dict[str, Any]) -> Category:
    return Category(str(entry.get("name") or entry["id"]), is_set(entry, "isthing"))


def _numbers_first(value: Id) -> tuple[bool, Id]:
    return isinstance(value, str), value


def _refuse_repeats(url: str, field: str, values: Sequence[Id]) -> None:
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise files.refusal(url, f"{count} images have the {field} {value!r}")


def _unless_annotation(entry: dict[str, Any]) -> dict[str, Any] | None:
    """Drop an annotation as soon as it is parsed, and keep any other JSON object."""
    return None if "image_id" in entry and "file_name" not in entry else entry


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Hold polygons, which are most of a large file, as arrays: a quarter of the memory."""
    polygons = entry.get("segmentation")
    if polygons and isinstance(polygons, list) and not isinstance(polygons[0], dict):
        try:
            nested = polygons if isinstance(polygons[0], list) else [polygons]
            entry["segmentation"] = [np.array(polygon, float).ravel() for polygon in nested]
        except (TypeError, ValueError):
            pass  # refused, with its image's name, when the mask is made
    return entry
