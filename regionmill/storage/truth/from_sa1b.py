"""Truth from a folder of SA-1B's files: one JSON file of masks for each image."""

from __future__ import annotations

import posixpath
from contextlib import suppress
from dataclasses import dataclass

from regionmill.errors import RegionmillError
from regionmill.storage import coco, files, images, sa1b
from regionmill.storage.exports import index as export_index
from regionmill.storage.truth.from_coco import NO_CATEGORY, CocoLabel
from regionmill.storage.truth.labels import Label, Truth
from regionmill.storage.truth.objects import Objects, Size

_FILES_TRIED = 12  # before a folder is taken to hold none of SA-1B's


@dataclass(frozen=True, eq=False)
class Sa1bLabel(Label):
    """One image's file."""

    url: str

    def size(self) -> Size | None:
        return self._as_coco().size()

    def load(self) -> Objects:
        return self._as_coco().load()

    def _as_coco(self) -> CocoLabel:
        image, annotations = sa1b.read(self.url)
        with coco.naming_bad_fields(self.url, "an entry"):
            own_image = coco.CocoImage(0, "its image", coco.stated_size(image))
            entries = [sa1b.without_box(entry) for entry in annotations]
        return CocoLabel(self.url, own_image, entries, [NO_CATEGORY] * len(entries))


def first_in_form(root: str, paths: list[str]) -> str | None:
    """Return one of a folder's first JSON files that is in SA-1B's form, if there is one."""
    for path in paths[:_FILES_TRIED]:
        with suppress(RegionmillError):
            image, annotations = sa1b.read(f"{root}/{path}")
            if image or annotations:  # an empty list could be anything
                return path
    return None


def list_folder(root: str, paths: list[str], example: str) -> Truth:
    """List the JSON files at these paths under a folder, of which `example` is in SA-1B's form."""

    def stated_name(path: str) -> str:
        return sa1b.image_name(path, sa1b.read(f"{root}/{path}").image)

    def label(index: int) -> Label:
        return Sa1bLabel(f"{root}/{paths[index]}")

    names = [posixpath.splitext(path)[0] for path in paths]
    exported = export_index.read(root)
    if exported is not None:
        key_of = {row.name: row.key for row in exported.rows}
        keys = [key_of.get(path, name) for path, name in zip(paths, names, strict=True)]
        return Truth(root, True, keys, label, orientation=exported.orientation)
    # Files are named after their images as a rule, and then they need not be read for the names.
    if _stem(stated_name(example)) != _stem(posixpath.splitext(example)[0]):
        names = [stated_name(path) for path in paths]
    # SAM reads images with OpenCV, which turns them upright.
    return Truth(root, True, names, label, orientation="upright")


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0] if files.extension(name) in images.EXTENSIONS else name
