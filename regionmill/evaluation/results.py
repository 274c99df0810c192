"""Score another tool's results, by the same rules as a store's proposals.

A file may list its images in any order and be larger than memory. So its entries are scored in
batches, of which only the scores and the few pairs that matter are kept.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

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
from regionmill.storage.results import Batch, ImageReference, NamedImage, Results
from regionmill.storage.truth import Label, Objects, Truth
from regionmill.storage.truth.result_ids import ResultIds

BATCH = 100_000  # entries held at once


@dataclass
class _ScoredImage:
    """What is kept of an image's entries, for each frame that its labels may be in."""

    image: NamedImage
    scores: list[np.ndarray] = field(default_factory=list)  # each batch's, falling
    objects: dict[str, Objects] = field(default_factory=dict)  # without their masks
    pairs: dict[tuple[str, Kind], list[Pairs]] = field(default_factory=lambda: defaultdict(list))
    mask_count: int = 0

    def add(self, batch: Batch, label: Label) -> None:
        """Score some more of the image's entries."""
        scores = np.array(batch.scores)
        order = np.argsort(-scores, kind="stable")
        earlier = sum(map(len, self.scores))
        for frame, objects in _objects(label, self.image, batch).items():
            for kind, pairs in _pairs(batch, order.tolist(), objects).items():
                self.pairs[frame, kind].append(pairs._replace(proposals=pairs.proposals + earlier))
            crowds = objects.crowds and replace(objects.crowds, patches=None)
            self.objects[frame] = replace(objects, patches=None, void=None, crowds=crowds)
        self.scores.append(scores[order])
        self.mask_count += len(batch.masks)

    def tally(
        self, label: Label, kinds: tuple[Kind, ...], skip_difficult: bool, top_k: int | None
    ) -> Tally:
        """Rank all its entries together, and summarise them."""
        if not self.objects:
            self.add(Batch(), label)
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
        for image, batch in results.batches(BATCH):
            if (index := scored_image(image)) is not None:
                with coco.naming_bad_fields(url, f"a result for the image {truth.names[index]}"):
                    scored[index].add(batch, truth.label(index))
            progress.update(len(batch.scores))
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


def _objects(label: Label, image: NamedImage, batch: Batch) -> dict[str, Objects]:
    """The image's objects as they lie on its results, for each frame that they may be in."""
    sizes = sorted(batch.sizes)
    if len(sizes) > 1:
        raise ValueError(f"its masks have both the sizes {sizes[0][::-1]} and {sizes[1][::-1]}")
    if sizes:
        coco_masks.check_size(sizes[0])
        key = f"{image.name} of the results"
        return objects_by_frame(label, key, sizes[0], image.exif, image.orientation)
    # Without a size, the results can only be taken to be in the frame of the labels.
    objects = label.load()
    if objects.size is None and (polygons := list(batch.masks.values())):
        far_corners = [(patch.box[3], patch.box[2]) for patch in Targets.of(objects).patches]
        height, width = np.max([coco_masks.reach(polygons), *far_corners], axis=0).tolist()
        coco_masks.check_size((height, width))
        objects = objects.sized((height, width))
    return dict.fromkeys(("stored",) if image.exif == 1 else ("stored", "upright"), objects)


def _pairs(batch: Batch, order: list[int], objects: Objects) -> dict[Kind, Pairs]:
    """The pairs of results, ranked in this order, with an image's objects and crowds."""
    targets = Targets.of(objects)
    boxes = np.zeros((len(order), 4))
    pairs: dict[Kind, Pairs] = {}
    if batch.masks:
        ranks = np.flatnonzero([entry in batch.masks for entry in order])
        masks = [batch.masks[entry] for entry in order if entry in batch.masks]
        boxes[ranks], found = _mask_pairs(masks, objects, targets)
        pairs["mask"] = found._replace(proposals=ranks[found.proposals])
    if batch.boxes:
        ranks = np.argsort(order)[list(batch.boxes)]
        boxes[ranks] = list(batch.boxes.values())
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
