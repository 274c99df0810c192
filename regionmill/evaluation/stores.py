"""Score the images of a store."""

from __future__ import annotations

import numpy as np

from regionmill.evaluation.figures import KINDS
from regionmill.evaluation.frames import objects_by_frame, over_frames
from regionmill.evaluation.pairs import Pairs, proposal_pairs
from regionmill.evaluation.recall import tally_pairs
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
    selection: Selection | None = None,
) -> Tally:
    """Score one shard, or the proposals that `selection` takes from it, in the store's frame.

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
            orientation = store.settings["orientation"]
            tallies.append(_measure(image, label, orientation, skip_difficult, selection))
        else:
            tallies.append(_all_missed(image.entry.key, label, skip_difficult))
    return Tally.sum(tallies)


def _measure(
    image: Image, label: Label, orientation: str, skip_difficult: bool, selection: Selection | None
) -> Tally:
    key, exif = image.entry.key, image.record.exif
    proposals = image.proposals if selection is None else selection(image)
    tallies = {}
    for frame, objects in objects_by_frame(label, key, proposals.size, exif, orientation).items():
        pairs, scores = proposal_pairs(proposals, objects), proposals.scores
        tallies[frame] = tally_pairs(key, objects, pairs, scores, label.rank, skip_difficult)
    return over_frames(tallies, exif, expected=orientation)


def _all_missed(key: str, label: Label, skip_difficult: bool) -> Tally:
    objects = label.load()
    pairs = dict.fromkeys(KINDS[1:] if objects.patches is None else KINDS, Pairs.joined([]))
    tally = tally_pairs(key, objects, pairs, np.zeros(0), label.rank, skip_difficult)
    return tally + counted(failed_images=1)
