"""Recall of another tool's COCO results, by the same rules as a store's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as mask_api

from regionmill.evaluation import recall
from regionmill.regions.overlap import box_ious
from regionmill.storage import coco, coco_masks, files
from regionmill.storage.results import read_results, result_files
from regionmill.storage.truth import Objects, Truth
from regionmill.storage.truth.result_ids import identify

BATCH = 100_000  # entries held at once; a file may list its images in any order

Entry = dict[str, Any]


class _Scored(NamedTuple):
    """Some of an image's entries. Only those that beat every better-ranked one keep their IoUs."""

    scores: np.ndarray
    columns: np.ndarray
    ious: dict[str, np.ndarray]


def measure_results(url: str, truth: Truth, skip_difficult: bool) -> recall.Tally:
    """An image that has truth and no results counts, with all its objects missed."""
    first = next(_entries(url), None)
    if first is None:
        raise files.refusal(url, "holds no results")
    with_masks = truth.has_masks and bool(first.get("segmentation"))
    index_of = identify(
        truth, url, first["image_id"], lambda: {e["image_id"] for e in _entries(url)}
    )
    scored: dict[int, list[_Scored]] = defaultdict(list)
    unknown: set[coco.Id] = set()
    for image_id, entries in _batches(url):
        if (index := index_of.get(image_id, index_of.get(coco.as_id(image_id)))) is None:
            unknown.add(image_id)
            continue
        objects = truth.label(index).load()
        with coco.naming_bad_fields(url, f"a result for the image {image_id}"):
            scored[index].append(_score(entries, objects, with_masks))
    if not scored:
        cause = f"matches no image of the results, whose ids are like {first['image_id']!r}"
        raise files.refusal(truth.url, cause)
    missing = len(truth.names) - len(scored)
    total = recall.counted(images_without_truth=len(unknown), images_without_results=missing)
    for index, name in enumerate(truth.names):
        objects, parts = truth.label(index).load(), scored.pop(index, [])
        kinds = recall.KINDS if with_masks else ("box",)
        ious = {kind: _ranked(parts, kind, len(objects)) for kind in kinds}
        total += recall.tally(name, objects, ious, skip_difficult)
    return total


def _entries(url: str) -> Iterator[Entry]:
    for file in result_files(url):
        with coco.naming_bad_fields(file, "a result"):
            for entry in read_results(file):
                if not isinstance(entry["image_id"], str):
                    entry["image_id"] = coco.as_id(entry["image_id"])
                yield entry


def _batches(url: str) -> Iterator[tuple[coco.Id, list[Entry]]]:
    entries = _entries(url)
    while True:
        by_image = defaultdict(list)
        for entry in islice(entries, BATCH):
            by_image[entry["image_id"]].append(entry)
        if not by_image:
            return
        yield from by_image.items()


def _score(entries: list[Entry], objects: Objects, with_masks: bool) -> _Scored:
    scores = np.array([float(entry.get("score", 0)) for entry in entries])
    if not np.isfinite(scores).all():
        raise ValueError("its score is not a finite number")
    rles = [
        _rle(entry, objects) if with_masks or not entry.get("bbox") else None for entry in entries
    ]
    boxes = [
        coco.as_box(entry.get("bbox") or mask_api.toBbox(rle))
        for entry, rle in zip(entries, rles, strict=True)
    ]
    ious = {"box": box_ious(np.array(boxes), objects.boxes)}
    if with_masks:
        ious["mask"] = _mask_ious(rles, objects)
    order = np.argsort(-scores, kind="stable")
    best = np.maximum.accumulate(np.vstack(list(ious.values()))[:, order], axis=1)
    columns = order[(np.diff(best, axis=1, prepend=0) > 0).any(axis=0)]
    return _Scored(scores, columns, {kind: matrix[:, columns] for kind, matrix in ious.items()})


def _rle(entry: Entry, objects: Objects) -> coco_masks.Rle:
    segmentation = entry["segmentation"]
    return coco_masks.as_rle(segmentation, objects.size or segmentation["size"])


def _mask_ious(rles: list[Any], objects: Objects) -> np.ndarray:
    if len(objects) == 0:
        return np.zeros((0, len(rles)))
    targets = [coco_masks.from_mask(objects.mask(index)) for index in range(len(objects))]
    object_areas = np.array([[patch.area] for patch in objects.patches or ()])
    if objects.void is not None:
        targets.append(coco_masks.from_mask(objects.void))
    areas = np.array([mask_api.area(rle) for rle in rles], float)  # a list of over 255 overflows
    # Against a crowd, pycocotools divides the intersection by the proposal's own area.
    shared = np.rint(mask_api.iou(rles, targets, [True] * len(targets)).T * areas)
    if objects.void is not None:
        areas, shared = areas - shared[-1], shared[:-1]
    return shared / np.maximum(areas + object_areas - shared, 1)


def _ranked(parts: list[_Scored], kind: str, objects: int) -> np.ndarray:
    """An image's IoUs, best score first, with zeros where they cannot change a figure."""
    scores = np.concatenate([np.zeros(0), *(part.scores for part in parts)])
    ious, start = np.zeros((objects, len(scores))), 0
    for part in parts:
        ious[:, start + part.columns] = part.ious[kind]
        start += len(part.scores)
    return ious[:, np.argsort(-scores, kind="stable")]
