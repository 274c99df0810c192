"""Which of a store's images and proposals an export or a loader takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.regions.filters import FILTERS
from regionmill.regions.proposals import Proposals
from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.store.reader import Image, Store
from regionmill.storage.store.records import Status


@dataclass(frozen=True)
class Selection:
    """The first `top_k` proposals that pass `filters`, in the frame `orientation`."""

    top_k: int | None
    filters: Mapping[str, Any]
    orientation: str
    stored_as: str

    @classmethod
    def of(
        cls, store: Store, top_k: int | None, filters: Mapping[str, Any], orientation: str
    ) -> "Selection":
        if unknown := sorted(filters.keys() - FILTERS):
            raise RegionmillError(f"unknown filter {unknown[0]!r}; there are: {', '.join(FILTERS)}")
        method = store.settings["method"]
        asked = Settings.of(method=method, top_k=top_k, orientation=orientation, **filters)
        return cls(asked.top_k, asked.filters, orientation, store.settings["orientation"])

    def __call__(self, image: Image) -> Proposals:
        proposals = image.proposals
        if self.filters:
            proposals = proposals.filter(top_k=self.top_k, **self.filters)
        elif self.top_k is not None:
            proposals = proposals[: self.top_k]
        return proposals.reoriented(image.record.exif, self.stored_as, self.orientation)


def finished_positions(store: Store, partial: bool, flag: str) -> tuple[np.ndarray, str]:
    """The positions that have proposals, and a line about the others if there are any.

    An unfinished store is refused unless `partial`, which the user knows as `flag`.
    """
    statuses = store.statuses()
    positions = np.flatnonzero(statuses == Status.OK)
    pending = int(np.count_nonzero(statuses == Status.PENDING))
    failed = len(store) - pending - len(positions)
    if pending and not partial:
        raise files.refusal(
            store.url,
            f"{pending:,} of {len(store):,} images are not done: repeat `regionmill run`, "
            f"or take the finished part with {flag}",
        )
    if not len(positions):
        raise files.refusal(store.url, "no image has proposals; `regionmill status` says why")
    counts = {"failed": failed, "are not done": pending}
    causes = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return positions, causes and f"of {len(store):,} images, {causes} (see `regionmill status`)"
