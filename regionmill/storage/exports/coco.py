"""The JSON formats that hold COCO RLE: results, whole data sets, and SA-1B's file per image."""

import json
import math
from collections.abc import Iterable
from typing import Any

from regionmill.regions.proposals import Proposals
from regionmill.storage import files

SEPARATOR = b",\n"
CATEGORY = {"id": 1, "name": "object", "supercategory": "object"}

_IDS_PER_IMAGE = 1_000_000  # an annotation's id follows from its image's position and its rank
_RESULT_BYTES, _RLE_BYTES_PER_COLUMN = 110, 1.7
_USUAL_COUNT = 2700  # without a top_k


def results(proposals: Proposals, image_id: int | str, category_id: int) -> bytes:
    """One image's entries in a results list, without the list's brackets.

    They have no `bbox`: given one, `loadRes` would take the box's area for the mask's.
    """
    return entries(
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


def annotations(proposals: Proposals, position: int, **constant: Any) -> list[dict[str, Any]]:
    """An annotation for each proposal, with the fields of `constant` added to all."""
    rows = zip(
        proposals.rles(),
        proposals.boxes.tolist(),
        proposals.areas.tolist(),
        proposals.scores.tolist(),
        proposals.predicted_iou.tolist(),
        strict=True,
    )
    return [
        {
            "id": identifier,
            **constant,
            "segmentation": rle,
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": area,
            "score": score,
            **({} if math.isnan(iou) else {"predicted_iou": iou}),
        }
        for identifier, (rle, (x0, y0, x1, y1), area, score, iou) in enumerate(
            rows, position * _IDS_PER_IMAGE + 1
        )
    ]


def entries(values: list[Any]) -> bytes:
    """The JSON of a list, without its brackets, so that lists can be joined as they stream."""
    return json.dumps(values, separators=(",", ":"), check_circular=False)[1:-1].encode()
