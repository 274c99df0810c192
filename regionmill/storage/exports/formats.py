"""What each format holds for one image, and how the images' pieces make up the output."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from regionmill.regions.proposals import Proposals
from regionmill.storage.exports import coco, pickles


@dataclass(frozen=True)
class Item:
    """One image to export. A failed one has no proposals."""

    position: int
    key: str
    image_id: int | str
    category_id: int
    file_name: str  # relative to the images' root
    name: str  # what the format calls the image, where it goes by name
    regions: int  # at most, in a label map
    proposals: Proposals

    @property
    def size_fields(self) -> dict[str, int | str]:
        height, width = self.proposals.size
        return {"file_name": self.file_name, "width": width, "height": height}


@dataclass(frozen=True)
class Format:
    """A file of one or more sections, to which each image adds a piece; or a file per image.

    orientation: the frame in which the format's consumers read an image.
    joints: the bytes before, between and after the sections; none for a file per image.
    lists_failed: whether the consumers need an entry even for an image without proposals.
    """

    pieces: Callable[[Item], tuple[bytes, ...]]
    orientation: str
    joints: tuple[bytes, ...] = ()
    separator: bytes = b""
    extension: str = ""
    lists_failed: bool = False

    @property
    def per_image(self) -> bool:
        return not self.joints


def _coco_results(item: Item) -> tuple[bytes, ...]:
    return (coco.results(item.proposals, item.image_id, item.category_id),)


def _coco_dataset(item: Item) -> tuple[bytes, ...]:
    constant = {"image_id": item.image_id, "category_id": coco.CATEGORY["id"], "iscrowd": 0}
    annotations = coco.annotations(item.proposals, item.position, **constant)
    return coco.entries(annotations), coco.entries([{"id": item.image_id, **item.size_fields}])


def _sa1b(item: Item) -> tuple[bytes, ...]:
    height, width = item.proposals.size
    annotations = coco.annotations(item.proposals, item.position, crop_box=[0, 0, width, height])
    image = {"image_id": item.image_id, **item.size_fields}
    return (coco.entries([{"image": image, "annotations": annotations}]),)


def _detectron2(item: Item) -> tuple[bytes, ...]:
    boxes, scores = pickles.Floats(item.proposals.boxes), pickles.Floats(item.proposals.scores)
    return tuple(pickles.list_item(value) for value in (boxes, scores, item.image_id))


def _mmdet(item: Item) -> tuple[bytes, ...]:
    boxes, scores = pickles.Floats(item.proposals.boxes), pickles.Floats(item.proposals.scores)
    return (pickles.dict_item(item.name, {"bboxes": boxes, "scores": scores}),)


def _label_map(item: Item) -> tuple[bytes, ...]:
    png = io.BytesIO()
    Image.fromarray(item.proposals.partition(item.regions)).save(png, "PNG", compress_level=3)
    return (png.getvalue(),)


_DATASET_START = b'{"info":{},"licenses":[],"categories":[%b],\n' % coco.entries([coco.CATEGORY])

FORMATS = {
    "coco": Format(_coco_results, "stored", (b"[", b"]\n"), coco.SEPARATOR),
    "coco-dataset": Format(
        _coco_dataset,
        "upright",
        (_DATASET_START + b'"annotations":[', b'],\n"images":[', b"]}\n"),
        coco.SEPARATOR,
    ),
    "detectron2": Format(
        _detectron2,
        "upright",
        pickles.dict_of_lists("boxes", "objectness_logits", "ids"),
        lists_failed=True,
    ),
    "mmdet": Format(_mmdet, "upright", (pickles.START, pickle.STOP), lists_failed=True),
    "sa1b": Format(_sa1b, "upright", extension=".json"),
    "labelmap": Format(_label_map, "stored", extension=".png"),
}
