"""The JSON formats: COCO results, whole COCO data sets, and SA-1B's file per image."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from regionmill.regions.proposals import Proposals
from regionmill.storage import files
from regionmill.storage.exports.items import Item, NamedFile, Options, Pieces

SEPARATOR = b",\n"
DATASET_JOINTS = (
    b'{"info":{},"licenses":[],"categories":[{"id":1,"name":"object","supercategory":"object"}],\n'
    b'"annotations":[',
    b'],\n"images":[',
    b"]}\n",
)

_IDS_PER_IMAGE = 1_000_000  # an annotation's id follows from its image's position and its rank
_RESULT_BYTES, _RLE_BYTES_PER_COLUMN = 110, 1.7
_USUAL_COUNT = 2700  # without a top_k


def results(proposals: Proposals, image_id: int | str, category_id: int | str) -> bytes:
    """One image's entries in a results list, without the list's brackets.

    They have no `bbox`: given one, `loadRes` would take the box's area for the mask's.
    """
    return _entries(
        [
            {"image_id": image_id, "category_id": category_id, "segmentation": rle, "score": score}
            for rle, score in zip(proposals.rles(), proposals.scores.tolist(), strict=True)
        ]
    )


def write_results(url: str, images: Iterable[bytes]) -> None:
    """Write a results file, atomically, from what `results` gave for each image."""
    with files.atomic(url) as file:
        file.write(b"[")
        for index, piece in enumerate(filter(None, images)):
            file.write(SEPARATOR + piece if index else piece)
        file.write(b"]\n")


def estimate(images: int, top_k: int | None, width: int = 500) -> int:
    """The bytes of results for images of about this width, before any has its proposals."""
    return int(images * (top_k or _USUAL_COUNT) * (_RESULT_BYTES + _RLE_BYTES_PER_COLUMN * width))


def result_pieces(items: Iterable[Item], options: Options) -> Iterator[Pieces]:
    """Yield each image's piece of a results file."""
    for item in items:
        yield (results(item.proposals, item.image_id, options.category_id),)


def dataset_pieces(items: Iterable[Item], options: Options) -> Iterator[Pieces]:
    """Yield each image's pieces of a data set's `annotations` and `images`."""
    for item in items:
        segmentations = _polygons(item.proposals) if options.polygons else item.proposals.rles()
        constant = {"image_id": item.image_id, "category_id": 1, "iscrowd": 0}
        image = {"id": item.image_id, **_image_fields(item)}
        yield _entries(_annotations(item, segmentations, constant)), _entries([image])


def sa1b_file(item: Item, _options: Options) -> Iterator[NamedFile]:
    """Yield an image's file in SA-1B's form."""
    height, width = item.proposals.size
    annotations = _annotations(item, item.proposals.rles(), {"crop_box": [0, 0, width, height]})
    image = {"image_id": item.image_id, **_image_fields(item)}
    yield item.name, _entries([{"image": image, "annotations": annotations}])


def _image_fields(item: Item) -> dict[str, int | str]:
    height, width = item.proposals.size
    return {"file_name": item.file_name, "width": width, "height": height}


def _polygons(proposals: Proposals) -> list[list[list[int]]]:
    from regionmill.regions.polygons import polygons  # loads OpenCV

    segmentations = []
    for bits, box in zip(proposals.bits, proposals.boxes, strict=True):
        pieces = polygons(proposals.label_map, bits, box)
        segmentations.append([piece.ravel().tolist() for piece in pieces])
    return segmentations


def _annotations(
    item: Item, segmentations: Sequence[object], constant: Mapping[str, object]
) -> list[dict[str, object]]:
    """An annotation for each proposal, with the fields of `constant` added to all."""
    proposals = item.proposals
    rows = zip(
        segmentations,
        proposals.boxes.tolist(),
        proposals.areas.tolist(),
        proposals.scores.tolist(),
        proposals.predicted_iou.tolist(),
        strict=True,
    )
    first_id = item.position * _IDS_PER_IMAGE + 1
    annotations = []
    for rank, (segmentation, (x0, y0, x1, y1), area, score, iou) in enumerate(rows):
        annotation = {
            "id": first_id + rank,
            **constant,
            "segmentation": segmentation,
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": area,
            "score": score,
        }
        if not math.isnan(iou):
            annotation["predicted_iou"] = iou
        annotations.append(annotation)
    return annotations


def _entries(values: Sequence[object]) -> bytes:
    """The JSON of a list, without its brackets, so that lists can be joined as they stream."""
    return json.dumps(values, separators=(",", ":"), check_circular=False)[1:-1].encode()
