"""Score another tool's results, by the same rules as a store's proposals.

A file may list its images in any order and be larger than memory. So its entries are scored in
batches, of which only the scores and the few pairs that matter are kept.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from regionmill.evaluation import run_overlap
from regionmill.evaluation.figures import KINDS, Kind
from regionmill.evaluation.frames import objects_by_frame, over_frames
from regionmill.evaluation.pairs import Pairs, Targets, blocks, box_pairs
from regionmill.evaluation.recall import tally_pairs
from regionmill.evaluation.tallies import Tally, counted
from regionmill.progress import Progress
from regionmill.regions.overlap import Patch, ious_from_areas
from regionmill.storage import coco, coco_masks, files
from regionmill.storage.results import ImageReference, NamedImage, Results
from regionmill.storage.truth import Label, Objects, Truth
from regionmill.storage.truth.result_ids import ResultIds

BATCH = 100_000  # entries held at once


class _Result(NamedTuple):
    """An entry, without the containers that would keep Python's garbage collector busy."""

    score: float
    box: tuple[float, float, float, float] | None
    size: tuple[int, int] | None  # that its RLE states
    mask: Any  # the text of compressed RLE, another form of segmentation, or None


@dataclass
class _ScoredImage:
    """What is kept of an image's entries, for each frame that its labels may be in."""

    image: NamedImage
    scores: list[np.ndarray] = field(default_factory=list)  # each batch's, falling
    objects: dict[str, Objects] = field(default_factory=dict)  # without their masks
    pairs: dict[tuple[str, Kind], list[Pairs]] = field(default_factory=lambda: defaultdict(list))
    mask_count: int = 0

    def add(self, results: list[_Result], label: Label) -> None:
        results = sorted(results, key=lambda result: -result.score)
        earlier = sum(map(len, self.scores))
        for frame, objects in _objects(label, self.image, results).items():
            for kind, pairs in _pairs(results, objects).items():
                self.pairs[frame, kind].append(pairs._replace(proposals=pairs.proposals + earlier))
            crowds = objects.crowds and replace(objects.crowds, patches=None)
            self.objects[frame] = replace(objects, patches=None, void=None, crowds=crowds)
        self.scores.append(np.array([result.score for result in results]))
        self.mask_count += sum(result.mask is not None for result in results)

    def tally(
        self, label: Label, kinds: tuple[Kind, ...], skip_difficult: bool, top_k: int | None
    ) -> Tally:
        if not self.objects:
            self.add([], label)
        scores = np.concatenate(self.scores)
        order = np.argsort(-scores, kind="stable")
        ranks, kept = np.argsort(order), scores[order[:top_k]]

        def ranked(pairs: Pairs) -> Pairs:
            pairs = pairs._replace(proposals=ranks[pairs.proposals])
            return Pairs(*(column[pairs.proposals < len(kept)] for column in pairs))

        tallies = {}
        for frame, objects in self.objects.items():
            pairs = {kind: ranked(Pairs.joined(self.pairs[frame, kind])) for kind in kinds}
            key = self.image.name
            tallies[frame] = tally_pairs(key, objects, pairs, kept, label.rank, skip_difficult)
        total = over_frames(tallies, self.image.exif, self.image.store_orientation)
        without_masks = len(scores) - self.mask_count if "mask" in kinds else 0
        return total + counted(results_without_masks=without_masks)


def measure_results(
    url: str, truth: Truth, skip_difficult: bool, top_k: int | None = None
) -> Tally:
    """Score a results file, or a folder of them.

    An image that has truth and no results counts, with all its objects missed, unless an export's
    index shows that it was never in the store.
    """
    results = Results(url)
    ids = ResultIds(results, truth)
    scored: dict[int, _ScoredImage] = {}
    unknown: set[ImageReference] = set()

    def scored_image(image: ImageReference) -> int | None:
        """Make sure that an image is in `scored` or in `unknown`, and return its position."""
        if (index := ids.position(image)) is None:
            unknown.add(image)
        elif index not in scored:
            named = image if isinstance(image, NamedImage) else NamedImage(truth.names[index])
            scored[index] = _ScoredImage(named)
        return index

    with Progress("evaluate", unit="results") as progress:
        for image, batch in _batches(results):
            if (index := scored_image(image)) is not None:
                with coco.naming_bad_fields(url, f"a result for the image {truth.names[index]}"):
                    scored[index].add(batch, truth.label(index))
            progress.update(len(batch))
    for image in results.indexed or ():
        scored_image(image)
    if not scored:
        if not unknown:
            raise files.refusal(url, "holds no results")
        cause = f"matches no image of the results, whose ids are like {min(unknown, key=str)!r}"
        raise files.refusal(truth.url, cause)

    if results.indexed is None:
        for index, name in enumerate(truth.names):
            scored.setdefault(index, _ScoredImage(NamedImage(name)))
        missed = sum(not image.scores for image in scored.values())
        counts = counted(images_without_results=missed)
    else:
        failed = [scored_image(NamedImage(key)) for key in results.failed]
        left_out = len(truth.names) - len(scored)
        counts = counted(failed_images=len(failed) - failed.count(None))
        counts += counted(truth_without_images=left_out)

    any_masks = any(image.mask_count for image in scored.values())
    kinds = KINDS if truth.has_masks and any_masks else KINDS[1:]
    tallies = (
        image.tally(truth.label(index), kinds, skip_difficult, top_k)
        for index, image in scored.items()
    )
    return Tally.sum(tallies) + counts + counted(images_without_truth=len(unknown))


def _batches(results: Results) -> Iterator[tuple[ImageReference, list[_Result]]]:
    entries = iter(results)
    while True:
        by_image = defaultdict(list)
        with coco.naming_bad_fields(results.url, "a result"):
            for image, entry in islice(entries, BATCH):
                by_image[image].append(_result(entry))
        if not by_image:
            return
        yield from by_image.items()


def _result(entry: coco.Annotation) -> _Result:
    score = entry.get("score")
    score = float((entry.get("predicted_iou") or 0) if score is None else score)
    if not math.isfinite(score):
        raise ValueError("its score is not a finite number")
    box = coco.as_box(entry["bbox"]) if entry.get("bbox") else None
    mask = entry.get("segmentation")
    if not coco_masks.has_outline(mask):
        if box is None and mask is None:
            raise ValueError("it has neither a segmentation nor a bbox")
        return _Result(score, box, None, None)
    size = coco_masks.own_size(mask)
    is_compressed = size is not None and isinstance(mask["counts"], str)
    return _Result(score, box, size, mask["counts"] if is_compressed else mask)


def _objects(label: Label, image: NamedImage, results: list[_Result]) -> dict[str, Objects]:
    """The image's objects as they lie on its results, for each frame that they may be in."""
    sizes = sorted({result.size for result in results if result.size})
    if len(sizes) > 1:
        raise ValueError(f"its masks have both the sizes {sizes[0][::-1]} and {sizes[1][::-1]}")
    if sizes:
        coco_masks.check_size(sizes[0])
        key = f"{image.name} of the results"
        return objects_by_frame(label, key, sizes[0], image.exif, image.orientation)
    # Without a size, the results can only be taken to be in the frame of the labels.
    objects = label.load()
    if objects.size is None and (polygons := [one.mask for one in results if one.mask]):
        corners = [patch.box[:1:-1] for patch in Targets.of(objects).patches]
        height, width = np.max([coco_masks.reach(polygons), *corners], axis=0).tolist()
        coco_masks.check_size((height, width))
        objects = objects.sized((height, width))
    return dict.fromkeys(("stored",) if image.exif == 1 else ("stored", "upright"), objects)


def _pairs(results: list[_Result], objects: Objects) -> dict[Kind, Pairs]:
    """The pairs of ranked results with an image's objects and crowds."""
    targets = Targets.of(objects)
    boxes = np.zeros((len(results), 4))
    pairs: dict[Kind, Pairs] = {}
    if masked := [rank for rank, result in enumerate(results) if result.mask is not None]:
        masks = [results[rank].mask for rank in masked]
        boxes[masked], found = _mask_pairs(masks, objects, targets)
        pairs["mask"] = found._replace(proposals=np.array(masked)[found.proposals])
    if stated := [rank for rank, result in enumerate(results) if result.box is not None]:
        boxes[stated] = [results[rank].box for rank in stated]
    return pairs | {"box": box_pairs(boxes, targets)}


def _mask_pairs(masks: list[Any], objects: Objects, targets: Targets) -> tuple[np.ndarray, Pairs]:
    """The boxes (n, 4) of ranked masks, and their pairs with the targets that have patches."""
    assert objects.size is not None
    height, width = size = objects.size
    void = [] if objects.void is None else [Patch(0, 0, objects.void)]
    columns = run_overlap.Columns.of([*targets.patches, *void], width)
    target_areas = np.array([patch.area for patch in targets.patches])
    crowds = targets.crowds["mask"][: len(target_areas)]
    counts = [mask if isinstance(mask, str) else coco_masks.as_counts(mask, size) for mask in masks]
    boxes, parts = [], []
    for block in blocks(len(masks), len(target_areas)):
        measured = run_overlap.measure(coco_masks.decode(counts[block], size), height, columns)
        shared, in_void = np.split(measured.shared, [len(target_areas)])
        ious = ious_from_areas(shared, target_areas, measured.areas - in_void.sum(axis=0), crowds)
        parts.append(Pairs.of(ious, first_proposal=block.start))
        boxes.append(measured.boxes)
    return np.concatenate(boxes), Pairs.joined(parts)
