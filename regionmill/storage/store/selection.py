"""Which of a store's images and proposals an export or a loader takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regionmill.regions.filters import FilterKeywords, Filters
from regionmill.regions.objects import MIN_CONFIDENCE
from regionmill.regions.proposals import Proposals
from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.store.image import Image
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status


@dataclass(frozen=True)
class Selection:
    """The first `top_k` proposals that pass `filters`, in the frame `orientation`."""

    top_k: int | None
    filters: FilterKeywords
    orientation: str
    stored_as: str  # the store's own frame
    needs_masks: bool  # whether the filters look at the masks, and not only at boxes and scores
    only_objects: bool  # whether the filters or the store's run keep whole objects alone

    @classmethod
    def of(
        cls, store: Store, top_k: int | None, filters: Mapping[str, object], orientation: str
    ) -> "Selection":
        """Check a user's keywords. Raises if one is unknown, or the store cannot meet it."""
        Filters.of(**filters)  # so that a setting, such as `resolution`, is not taken for a filter
        method = store.settings["method"]
        asked = Settings.of(method=method, top_k=top_k, orientation=orientation, **filters)
        _check_min_confidence(store, asked.min_confidence)
        checked = FilterKeywords(**asked.filters)  # type: ignore[typeddict-item]
        on_masks = {"objects", "mask_nms"}
        if not store.manifest.has_extras:  # it holds no areas
            on_masks |= {"min_area", "max_area"}
        needs_masks = not on_masks.isdisjoint(checked)
        only_objects = asked.objects or bool(store.settings.get("objects"))
        stored_as = store.settings["orientation"]
        return cls(asked.top_k, checked, orientation, stored_as, needs_masks, only_objects)

    def __call__(self, image: Image) -> Proposals:
        """Return the proposals that this selection takes from an image."""
        if self.filters:
            proposals = image.proposals.filter(top_k=self.top_k, **self.filters)
        else:
            proposals = image.first(self.top_k or image.record.count)
        return proposals.reoriented(image.record.exif, self.stored_as, self.orientation)


def _check_min_confidence(store: Store, asked: float | None) -> None:
    """Raise if the store holds only objects, and none as unsure as those that are asked for."""
    if asked is None or not store.settings.get("objects"):
        return
    kept = store.settings.get("min_confidence")
    if kept is None:
        kept = MIN_CONFIDENCE
    if asked < kept:
        raise files.refusal(
            store.url,
            f"its run kept only the objects with a confidence of {kept}, so it lacks those from "
            f"{asked}: make a store without --objects, or with this --min-confidence",
        )


def open_at(store: Store | Location, root: Location | None) -> Store:
    """Open a store unless it is open, with its images at `root` if they have moved."""
    if not isinstance(store, Store):
        return Store(store, root)
    return store if root is None else Store(store.url, root)


def finished_positions(
    store: Store, statuses: np.ndarray, partial: bool, flag: str
) -> tuple[np.ndarray, str]:
    """Return the positions that have proposals, and a line about the others if there are any.

    An unfinished store is refused unless `partial`, which the user knows as `flag`.
    """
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
    if len(positions) == len(store):
        return positions, ""
    counts = {"failed": failed, "are not done": pending}
    causes = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return positions, f"of {len(store):,} images, {causes} (see `regionmill status`)"


def read_files(store: Store, images: Sequence[Image]) -> Iterator[bytes]:
    """Yield the images' files, read ahead of need. Raises if one has changed since the run."""
    keys = [image.entry.key for image in images]
    spans = [image.entry.span for image in images]
    for image, data in zip(images, store.origin.read_many(keys, spans), strict=True):
        # Reading it alone tries once more, and names the cause and the remedy if that fails.
        yield image.read() if isinstance(data, OSError) else image.checked(data)
