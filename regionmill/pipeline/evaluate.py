"""`regionmill evaluate`: the recall of a store or of COCO results."""

from __future__ import annotations

from functools import partial
from typing import Any

from regionmill.evaluation import recall
from regionmill.pipeline.shards import map_shards
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.store.manifest import ROOT_FILE
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status
from regionmill.storage.truth import Label, Truth, match, open_truth


def evaluate(
    proposals: Location | Store,
    truth: Location,
    *,
    split: str | None = None,
    skip_difficult: bool = False,
    workers: int | None = None,
) -> dict[str, Any]:
    """ABO, recall and AR of a store or of COCO results, as `evaluate --json` prints them."""
    opened = open_truth(truth, split=split)
    return measure_all(proposals, opened, skip_difficult, workers).as_dict()


def measure_all(
    proposals: Location | Store, truth: Truth, skip_difficult: bool, workers: int | None
) -> recall.Tally:
    url = proposals.url if isinstance(proposals, Store) else files.normalize(proposals)
    if files.is_file(f"{url}/{ROOT_FILE}"):
        total = _measure_store(Store(url), truth, skip_difficult, workers)
    else:
        from regionmill.evaluation.results import measure_results

        total = measure_results(url, truth, skip_difficult)
    if total.counts["objects"] == 0:
        raise files.refusal(truth.url, "has no objects in the images that it matches")
    return total


def measure_shard(
    store: Store, shard: int, labels: list[Label | None], skip_difficult: bool
) -> recall.Tally:
    """Score one shard. An image that has truth must be finished, or the figures would mislead."""
    if not any(labels):
        return recall.counted(images_without_truth=len(labels))
    total = recall.Tally()
    for image, label in zip(store.shard(shard), labels, strict=True):
        if label is not None and image.record.status == Status.PENDING:
            raise files.refusal(store.url, "is unfinished; repeat `regionmill run` to finish it")
        total += recall.measure(
            image.entry.key,
            label,
            image.proposals if label is not None and image.record.ok else None,
            exif=image.record.exif,
            orientation=store.settings["orientation"],
            skip_difficult=skip_difficult,
        )
    return total


def _measure_store(
    store: Store, truth: Truth, skip_difficult: bool, workers: int | None
) -> recall.Tally:
    matching = match(truth, store.keys)
    size = store.shard_size
    labels = (matching.labels(start, start + size) for start in range(0, len(store), size))
    measure = partial(measure_shard, skip_difficult=skip_difficult)
    tallies = map_shards(store, measure, labels, description="evaluate", workers=workers)
    return sum(tallies, recall.counted(truth_without_images=matching.truth_without_images))
