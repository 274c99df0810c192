"""What an export will write: each image's id and name, checked before any work begins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.exports import index, names, yolo
from regionmill.storage.exports.formats import FileFormat, FolderFormat
from regionmill.storage.exports.items import Options
from regionmill.storage.files import Location
from regionmill.storage.store.reader import Store
from regionmill.storage.store.selection import Selection
from regionmill.storage.truth import match, open_truth


@dataclass(frozen=True)
class ExportPlan:
    """All that a worker needs to export any shard."""

    store: Store
    out: str
    format_name: str
    format: FileFormat | FolderFormat
    options: Options
    selection: Selection
    as_opencv_reads: bool  # whether each image's frame is the one that `cv2.imread` gives
    ids: Sequence[int | str | None] | None = None  # in place of the store's; None leaves one out
    sizes: Sequence[tuple[int, int] | None] | None = None  # each image's (H, W) in the truth
    clashing: frozenset[int] = frozenset()  # the positions whose files would share a name

    @property
    def is_folder(self) -> bool:
        return isinstance(self.format, FolderFormat)

    @property
    def needs_masks(self) -> bool:
        for_options = self.options.rle or not self.options.background
        for_areas = self.format_name == "parquet" and not self.store.manifest.has_extras
        return self.format.needs_masks or self.selection.needs_masks or for_options or for_areas

    def included(self, positions: np.ndarray) -> np.ndarray:
        """Return those of `positions` that the truth, if there is one, does not leave out."""
        if self.ids is None:
            return positions
        return positions[[self.ids[position] is not None for position in positions.tolist()]]

    def name(self, position: int, key: str) -> str:
        """Return an image's file in a folder, or its key for MMDetection, or else nothing."""
        if self.format_name == "mmdet":
            return names.mmdet_key(self.store.origin, key)
        if not isinstance(self.format, FolderFormat):
            return ""
        if self.options.tars:
            return f"crops-{self.store.shard_of(np.array([position]))[0]:06}.tar"
        mark = f"~{position}" if position in self.clashing else ""
        return self.format.name(names.own_file(self.store.origin, key) + mark, self.options)

    def rows(self, positions: np.ndarray) -> Iterator[index.Row]:
        """Yield a row for each image at `positions`, which names the files that it will get."""
        wanted = set(positions.tolist())
        ids = self.store.ids if self.ids is None else self.ids
        for position, (key, image_id) in enumerate(zip(self.store.keys, ids, strict=True)):
            if position in wanted and image_id is not None:
                name = self.name(position, key)
                row = index.Row(key, image_id, self.selection.orientation, name=name)
                if self.format_name == "yolo":
                    row = row._replace(files=[yolo.image_name(name, self.store.origin.path(key))])
                yield row


def with_ids(plan: ExportPlan, truth: Location | None, ids: str) -> ExportPlan:
    """Give the plan the image ids and the category that its consumer will look for.

    Raises if the truth has no ids, or if two images would have the same.
    """
    if ids not in names.IDS or (truth is not None and ids != "store"):
        raise RegionmillError(f"give --truth, or --ids as one of {', '.join(names.IDS)}")
    store = plan.store
    if truth is not None:
        plan = _with_ids_of_truth(plan, truth)
    elif ids != "store":
        stems = [names.stem_id(store.origin, key, ids == "digits") for key in store.keys]
        _refuse_repeats(store, names.repeated(stems), f"the same id under --ids {ids}")
        plan = replace(plan, ids=stems)

    if plan.format_name != "parquet":
        return plan
    all_ids = store.ids if plan.ids is None else plan.ids  # a column has one type
    text_ids = any(isinstance(image_id, str) for image_id in all_ids)
    return replace(plan, options=replace(plan.options, text_ids=text_ids))


def _with_ids_of_truth(plan: ExportPlan, location: Location) -> ExportPlan:
    truth = open_truth(location)
    if truth.ids is None:
        raise files.refusal(truth.url, "has no image ids: an export's truth is a COCO file")
    matched = match(truth, plan.store.keys).indices.tolist()
    return replace(
        plan,
        options=replace(plan.options, category_id=truth.category_id),
        ids=[truth.ids[at] if at >= 0 else None for at in matched],
        sizes=[truth.label(at).size() if at >= 0 else None for at in matched],
    )


def with_unique_names(plan: ExportPlan) -> ExportPlan:
    """Tell apart the images whose files would share a name.

    Raises if two images would still go by one name, as they may for MMDetection.
    """
    if plan.format_name == "mmdet":
        what = "the same last folder and file name, by which MMDetection looks images up"
        _refuse_repeats(plan.store, _repeated_names(plan), what)
    elif plan.is_folder and not plan.options.tars:
        plan = replace(plan, clashing=frozenset(_repeated_names(plan)))
        if plan.clashing:
            _refuse_repeats(plan.store, _repeated_names(plan), "the same file in this export")
    return plan


def _repeated_names(plan: ExportPlan) -> list[int]:
    found = (plan.name(position, key) for position, key in enumerate(plan.store.keys))
    # A folder may be on, or be copied to, a disk that ignores letter case.
    return names.repeated(map(str.casefold, found) if plan.is_folder else found)


def _refuse_repeats(store: Store, positions: Sequence[int], what: str) -> None:
    if positions:
        first, second = (store.keys[position] for position in sorted(positions[:2]))
        raise files.refusal(store.url, f"{first} and {second} would have {what}")
