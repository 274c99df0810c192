"""Score the images of a store."""

from __future__ import annotations

from regionmill.evaluation.figures import KINDS
from regionmill.evaluation.frames import objects_by_frame, over_frames
from regionmill.evaluation.pairs import proposal_pairs
from regionmill.evaluation.recall import all_missed, tally_pairs
from regionmill.evaluation.tallies import Tally, counted
from regionmill.storage import files
from regionmill.storage.store.image import Image
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status
from regionmill.storage.store.selection import Selection
from regionmill.storage.truth import Label


def measure_shard(
    store: Store,
    shard: int,
    labels: list[Label | None],
    skip_difficult: bool,
    selection: Selection,
) -> Tally:
    """Score the proposals that `selection` takes from one shard.

    Raises
    ------
    RegionmillError
        If an image that has truth is not finished, since the figures would then mislead.
    """
    tallies = [counted(images_without_truth=labels.count(None))]
    if not any(labels):
        return tallies[0]
    for image, label in zip(store.shard(shard), labels, strict=True):
        if label is None:
            continue
        if image.record.status == Status.PENDING:
            raise files.refusal(store.url, "is unfinished; repeat `regionmill run` to finish it")
        if image.record.ok:
            tallies.append(_measure(image, label, skip_difficult, selection))
        else:
            tallies.append(all_missed(image.entry.key, label, KINDS, skip_difficult))
            tallies.append(counted(failed_images=1))
    return Tally.sum(tallies)


def _measure(image: Image, label: Label, skip_difficult: bool, selection: Selection) -> Tally:
    key, exif, proposals = image.entry.key, image.record.exif, selection(image)
    by_frame = objects_by_frame(label, key, proposals.size, exif, selection.orientation)
    tallies = {}
    for frame, objects in by_frame.items():
        pairs, scores = proposal_pairs(proposals, objects), proposals.scores
        tallies[frame] = tally_pairs(key, objects, pairs, scores, label.rank, skip_difficult)
    return over_frames(tallies, exif)
