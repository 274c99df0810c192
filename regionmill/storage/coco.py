"""COCO's annotation file, and the masks and boxes in its entries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from regionmill.storage import files

Id = int | str


class CocoImage(NamedTuple):
    id: Id
    file_name: str
    size: tuple[int, int] | None  # height and width


class Dataset(NamedTuple):
    images: list[CocoImage]
    annotations: list[dict[str, Any]]
    categories: dict[Id, str]


def read_dataset(url: str, *, annotations: bool = True) -> Dataset:
    """Parse an annotation file. Without `annotations`, they are dropped as they are read."""
    content = files.read_json(url, object_hook=_compact if annotations else _unless_annotation)
    if not isinstance(content, dict) or not content.get("images"):
        raise files.refusal(url, 'not a COCO annotation file: it lists no "images"')
    with naming_bad_fields(url, "an image"):
        images = [_image(entry) for entry in content["images"]]
    for field in ("id", "file_name"):
        value, count = Counter(getattr(image, field) for image in images).most_common(1)[0]
        if count > 1:
            raise files.refusal(url, f"{count} images have the {field} {value!r}")
    with naming_bad_fields(url, "a category"):
        listed = content.get("categories") or []
        categories = {as_id(entry["id"]): str(entry.get("name") or entry["id"]) for entry in listed}
    return Dataset(images, (content.get("annotations") or []) if annotations else [], categories)


def as_id(value: Any) -> Id:
    """An id as an integer where it spells one: tools write 7, 7.0 and "7"."""
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, int | float) and abs(value) < 2**63 and value == int(value):
        return int(value)
    if isinstance(value, str | int):
        return str(value)
    raise ValueError(f"{value!r} is no id")


def is_set(entry: dict[str, Any], flag: str) -> bool:
    return entry.get(flag) in (1, "1", "true", "True")


def least_category(categories: dict[Id, str]) -> int:
    """A category for class-independent results: COCOeval drops those that the truth lacks."""
    return min((category for category in categories if isinstance(category, int)), default=1)


def as_box(bbox: Any) -> tuple[float, float, float, float]:
    """COCO's x, y, width and height as corners."""
    x, y, width, height = (float(value) for value in bbox)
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


def _image(entry: dict[str, Any]) -> CocoImage:
    height, width = (int(float(entry.get(side) or 0)) for side in ("height", "width"))
    if "file_name" not in entry and "coco_url" in entry:  # as in LVIS
        entry["file_name"] = entry["coco_url"].rpartition("/")[2]
    size = (height, width) if height > 0 and width > 0 else None
    return CocoImage(as_id(entry["id"]), entry["file_name"].strip(), size)


def _unless_annotation(entry: dict[str, Any]) -> dict[str, Any] | None:
    return None if "image_id" in entry and "file_name" not in entry else entry


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Polygons take a quarter of the memory as arrays, and they are most of a large file."""
    polygons = entry.get("segmentation")
    if polygons and isinstance(polygons, list):
        try:
            nested = polygons if isinstance(polygons[0], list) else [polygons]
            entry["segmentation"] = [np.array(polygon, float).ravel() for polygon in nested]
        except (TypeError, ValueError):
            pass  # refused, with its image's name, when the mask is made
    return entry
