"""What became of some images, as numbers that add up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, dataclass

import numpy as np

from regionmill.storage.store.records import Info, Status
from regionmill.storage.store.shards import DamagedStore, Shards


@dataclass(frozen=True)
class Counts:
    done: int = 0  # with proposals
    failed: int = 0
    unreadable: int = 0  # of the failed: those that a rerun tries again
    turned: int = 0  # of the done: those with an EXIF orientation

    @classmethod
    def of(cls, info: np.ndarray) -> Counts:
        """Count rows of a store's `info`."""
        status, exif = (info[:, Info._fields.index(name)] for name in ("status", "exif"))
        chosen = status == Status.OK, status > Status.OK, status == Status.UNREADABLE, exif > 1
        return cls(*(int(np.count_nonzero(images)) for images in chosen))

    def __add__(self, other: Counts) -> Counts:
        return Counts(*map(sum, zip(astuple(self), astuple(other), strict=True)))


def survey(shards: Shards, among: Iterable[int]) -> dict[int, Counts]:
    """The counts of each of these shards that has a sound mark."""

    def count(shard: int) -> Counts:
        try:
            return Counts.of(shards.info(shard))
        except DamagedStore:
            return Counts()

    marked = sorted(set(among).intersection(shards.marked()))
    found = zip(marked, shards.each(count, marked), strict=True)
    return {shard: counts for shard, counts in found if counts != Counts()}
