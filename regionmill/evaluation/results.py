"""Score another tool's results, by the same rules as a store's proposals.

A file may list its images in any order and be larger than memory. So its entries are scored in
batches, of which only the scores and the few pairs that matter are kept.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from regionmill.evaluation import run_overlap
from regionmill.evaluation.figures import KINDS, Kind
from regionmill.evaluation.frames import objects_by_frame, over_frames
from regionmill.evaluation.pairs import Pairs, Targets, blocks, box_pairs
from regionmill.evaluation.recall import all_missed, tally_pairs
from regionmill.evaluation.result_ids import ResultIds
from regionmill.evaluation.tallies import Tally, counted
from regionmill.progress import Progress
from regionmill.regions.overlap import Patch, ious_from_areas
from regionmill.storage import coco, coco_masks, files
from regionmill.storage.results import Batch, ImageReference, NamedImage, Results
from regionmill.storage.truth import Label, Objects, Truth

BATCH = 100_000  # entries held at once


@dataclass
class _ScoredImage:
    """What is kept of an image's entries, for each frame that its labels may be in."""

    image: NamedImage
    label: Label
    scores: list[np.ndarray] = field(default_factory=list)  # each batch's, falling
    objects: dict[str, Objects] = field(default_factory=dict)  # without their masks
    pairs: dict[tuple[str, Kind], list[Pairs]] = field(default_factory=lambda: defaultdict(list))
    mask_count: int = 0

    def add(self, batch: Batch) -> None:
        """Score some more of the image's entries."""
        scores = np.array(batch.scores)
        order = np.argsort(-scores, kind="stable")
        earlier = sum(map(len, self.scores))
        for frame, objects in _objects(self.label, self.image, batch).items():
            for kind, pairs in _pairs(batch, order, objects).items():
                self.pairs[frame, kind].append(pairs._replace(proposals=pairs.proposals + earlier))
            crowds = objects.crowds and replace(objects.crowds, patches=None)
            self.objects[frame] = replace(objects, patches=None, void=None, crowds=crowds)
        self.scores.append(scores[order])
        self.mask_count += len(batch.masks) - batch.masks.count(None)

    def tally(self, kinds: tuple[Kind, ...], skip_difficult: bool, top_k: int | None) -> Tally:
        """Rank all its entries together, and summarise them."""
        key, rank = self.image.name, self.label.rank
        if not self.scores:
            return all_missed(key, self.label, kinds, skip_difficult)
        scores = np.concatenate(self.scores)
        order = np.argsort(-scores, kind="stable")
        ranks, kept = np.argsort(order), scores[order[:top_k]]

        def ranked(parts: list[Pairs]) -> Pairs:
            pairs = Pairs.joined(parts)
            pairs = pairs._replace(proposals=ranks[pairs.proposals])
            return pairs.subset(pairs.proposals < len(kept))

        tallies = {}
        for frame, objects in self.objects.items():
            pairs = {kind: ranked(self.pairs[frame, kind]) for kind in kinds}
            tallies[frame] = tally_pairs(key, objects, pairs, kept, rank, skip_difficult)
        total = over_frames(tallies, self.image.exif)
        if "mask" in kinds:
            total.counts["results_without_masks"] = len(scores) - self.mask_count
        return total


class _Scorer:
    """Scores batches, and keeps track of the images that they were of."""

    def __init__(self, results: Results, truth: Truth) -> None:
        self.truth, self.ids = truth, ResultIds(results, truth)
        self.scored: dict[int, _ScoredImage] = {}  # by position in the truth
        self.without_truth: set[ImageReference] = set()

    def find(self, image: ImageReference) -> _ScoredImage | None:
        """Return what is kept of an image, or None if it has no truth."""
        index = self.ids.position(image)
        if index is None:
            self.without_truth.add(image)
            return None
        return self.at(index, image if isinstance(image, NamedImage) else None)

    def at(self, index: int, image: NamedImage | None = None) -> _ScoredImage:
        """Return what is kept of the image at a position in the truth."""
        if index not in self.scored:
            image = image or NamedImage(self.truth.names[index])
            self.scored[index] = _ScoredImage(image, self.truth.label(index))
        return self.scored[index]


def measure_results(
    url: str, truth: Truth, skip_difficult: bool, top_k: int | None = None
) -> Tally:
    """Score a results file, or a folder of them.

    An image that has truth and no results counts, with all its objects missed, unless an export's
    index shows that it was never in the store.
    """
    results = Results(url)
    scorer = _Scorer(results, truth)
    with Progress("evaluate", unit="results") as progress:
        for image, batch in results.batches(BATCH):
            found = scorer.find(image)
            if found is not None:
                with coco.naming_bad_fields(url, f"a result for the image {found.image.name}"):
                    found.add(batch)
            progress.update(len(batch.scores))
    for image in results.indexed or ():  # those that no proposal was left of
        scorer.find(image)
    if not scorer.scored and not scorer.without_truth:
        raise files.refusal(url, "holds no results")
    if not scorer.scored:
        example = min(scorer.without_truth, key=str)
        cause = f"matches no image of the results, whose ids are like {example!r}"
        raise files.refusal(truth.url, cause)

    if results.indexed is None:
        labelled = [scorer.at(index) for index in range(len(truth.names))]
        counts = counted(images_without_results=sum(not image.scores for image in labelled))
    else:
        failed = [key for key in results.failed if scorer.find(NamedImage(key)) is not None]
        left_out = len(truth.names) - len(scorer.scored)
        counts = counted(failed_images=len(failed), truth_without_images=left_out)
    counts += counted(images_without_truth=len(scorer.without_truth))

    images = scorer.scored.values()
    with_masks = truth.has_masks and any(image.mask_count for image in images)
    kinds: tuple[Kind, ...] = KINDS if with_masks else ("box",)
    return Tally.sum(image.tally(kinds, skip_difficult, top_k) for image in images) + counts


def _objects(label: Label, image: NamedImage, batch: Batch) -> dict[str, Objects]:
    """Lay the image's objects on its results, for each frame that they may be in."""
    size = batch.size()
    if size is not None:
        key = f"{image.name} of the results"
        return objects_by_frame(label, key, size, image.exif, image.orientation)
    # Boxes and polygons alone can only be taken to be in the frame of the labels.
    objects = label.load()
    if objects.size is None and any(batch.masks):
        boxes = [patch.box for patch in Targets.of(objects).patches]
        corners = [(bottom, right) for _, _, right, bottom in boxes]
        height, width = np.max([coco_masks.reach(batch.masks), *corners], axis=0).tolist()
        coco_masks.check_size((height, width))
        objects = objects.sized((height, width))
    return {"stored": objects}


def _pairs(batch: Batch, order: np.ndarray, objects: Objects) -> dict[Kind, Pairs]:
    """Pair the results, ranked in this order, with an image's objects and crowds."""
    targets = Targets.of(objects)
    boxes = np.zeros((len(order), 4))
    pairs: dict[Kind, Pairs] = {}
    masks = [batch.masks[entry] for entry in order.tolist()]
    if any(masks):
        ranks = np.flatnonzero([mask is not None for mask in masks])
        boxes[ranks], found = _mask_pairs(list(filter(None, masks)), objects, targets)
        pairs["mask"] = found._replace(proposals=ranks[found.proposals])
    if any(batch.boxes):  # a stated box counts before its mask's
        has_box = [box is not None for box in batch.boxes]
        boxes[np.argsort(order)[has_box]] = list(filter(None, batch.boxes))
    return pairs | {"box": box_pairs(boxes, targets)}


def _mask_pairs(
    masks: list[str | coco_masks.Outline], objects: Objects, targets: Targets
) -> tuple[np.ndarray, Pairs]:
    """Return the boxes (n, 4) of ranked masks, and their pairs with the targets' patches."""
    assert objects.size is not None
    height, width = size = objects.size
    void = [] if objects.void is None else [Patch(0, 0, objects.void)]
    columns = run_overlap.Columns.of([*targets.patches, *void], width)
    count = len(targets.patches)
    target_areas = np.array([patch.area for patch in targets.patches])
    crowds = targets.crowds["mask"][:count]
    counts = [mask if isinstance(mask, str) else coco_masks.as_counts(mask, size) for mask in masks]
    boxes, parts = [], []
    for block in blocks(len(masks), count):
        measured = run_overlap.measure(coco_masks.decode(counts[block], size), height, columns)
        shared, in_void = measured.shared[:count], measured.shared[count:].sum(axis=0)
        ious = ious_from_areas(shared, target_areas, measured.areas - in_void, crowds)
        parts.append(Pairs.of(ious, first_proposal=block.start))
        boxes.append(measured.boxes)
    return np.concatenate(boxes), Pairs.joined(parts)
