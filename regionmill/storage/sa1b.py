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


def parse(content: Any) -> MaskFile | None:
    """A file's image and annotations, or None if its content is of another form."""
    if isinstance(content, list):
        are_masks = all(isinstance(entry, dict) and "segmentation" in entry for entry in content)
        is_of_one_image = are_masks and not any("image_id" in entry for entry in content)
        return MaskFile({}, content) if is_of_one_image else None
    if not isinstance(content, dict) or not isinstance(content.get("image"), dict):
        return None
    if not isinstance(content.get("annotations"), list):
        return None
    return MaskFile(content["image"], content["annotations"])


def read(url: str) -> MaskFile:
    """Read one image's file."""
    found = parse(files.read_json(url))
    if found is None:
        raise files.refusal(url, 'not in SA-1B\'s form, which has an "image" and "annotations"')
    return found


def image_name(path: str, image: dict[str, Any]) -> str:
    """The name of the image whose masks are in the file at `path`, relative to the folder."""
    folder, own_name = posixpath.split(path[: -len(".json")])
    stated = str(image.get("file_name") or own_name).replace("\\", "/")
    return posixpath.join(folder, posixpath.basename(stated))


def without_box(annotation: coco.Annotation) -> coco.Annotation:
    """The annotation, left to take its mask's box. SAM states one that is a pixel too small."""
    return annotation | {"bbox": None} if annotation.get("segmentation") else annotation
