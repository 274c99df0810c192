"""SA-1B's form: a JSON file of masks for each image.

It holds an `image` and its `annotations`. SAM's own script writes the list of annotations alone.
"""

from __future__ import annotations

import posixpath
from typing import Any, NamedTuple

from regionmill.storage import coco, files


class MaskFile(NamedTuple):
    image: dict[str, Any]  # empty in what SAM's script writes
    annotations: list[coco.Annotation]


def read(url: str) -> MaskFile:
    """Read one image's file. Raises `RegionmillError` if it is of another form."""
    content = files.read_json(url)
    if isinstance(content, list) and all(map(is_bare_mask, content)):
        return MaskFile({}, content)
    if isinstance(content, dict):
        image, annotations = content.get("image"), content.get("annotations")
        if isinstance(image, dict) and isinstance(annotations, list):
            return MaskFile(image, annotations)
    raise files.refusal(url, 'not in SA-1B\'s form, which has an "image" and "annotations"')


def is_bare_mask(entry: Any) -> bool:
    """Return whether an entry is a mask that names no image, as those of SAM's script are."""
    return isinstance(entry, dict) and "segmentation" in entry and "image_id" not in entry


def image_name(path: str, image: dict[str, Any]) -> str:
    """Name the image whose masks are in the file at `path`, relative to the folder."""
    folder, own_name = posixpath.split(posixpath.splitext(path)[0])
    stated = str(image.get("file_name") or own_name).replace("\\", "/")
    return posixpath.join(folder, posixpath.basename(stated))


def without_box(annotation: coco.Annotation) -> coco.Annotation:
    """Drop an annotation's box, so that it takes its mask's. SAM's is a pixel too small."""
    return annotation | {"bbox": None} if annotation.get("segmentation") else annotation
