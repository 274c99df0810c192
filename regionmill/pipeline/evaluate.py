"""`regionmill evaluate`: the recall and precision of a store or of another tool's results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Unpack

from regionmill.evaluation.figures import Evaluation
from regionmill.evaluation.frames import settled
from regionmill.evaluation.stores import measure_shard
from regionmill.evaluation.tallies import Tally, counted
from regionmill.keywords import with_keywords
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.schedule import map_shards
from regionmill.progress import shown
from regionmill.regions.exif import Orientation
from regionmill.regions.filters import FilterKeywords, Filters
from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.store.manifest import ROOT_FILE
from regionmill.storage.store.reader import Store
from regionmill.storage.store.selection import Selection
from regionmill.storage.truth import Matching, Truth, match, open_truth

if TYPE_CHECKING:  # Dask is slow to import, and a small local job does without it
    from distributed import Client


@with_keywords(Filters)
def evaluate(
    proposals: Location | Store,
    truth: Location,
    *,
    split: str | None = None,
    skip_difficult: bool = False,
    keep_crowds: bool = False,
    truth_orientation: Orientation | None = None,
    top_k: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    progress: bool = True,
    **filters: Unpack[FilterKeywords],
) -> Evaluation:
    """Measure proposals against ground truth: ABO, recall, AR, precision, F1 and AP.

    Parameters
    ----------
    proposals : path, URL or Store
        A store, a COCO results file or data set, or a folder of results or of SA-1B's files.
    truth : path or URL
        A VOC root, a COCO file, or a folder of masks, of SA-1B's files or of XML boxes.
    split : str, optional
        Which of a VOC root's images, such as "val".
    skip_difficult : bool
        Leave out the objects that are marked difficult.
    keep_crowds : bool
        Count annotations that are marked `iscrowd` as objects. Some tools mark every mask so.
    truth_orientation : {"upright", "stored"}, optional
        The frame in which the labels were drawn, for photos whose size cannot tell.
    top_k : int, optional
        How many of each image's proposals to score, after the filters.
    workers, scheduler, client : optional
        Where a store's shards are scored, as for `regionmill.run`.
    progress : bool
        Whether to show progress on standard error.
    **filters
        `objects`, `min_area` and the other keywords of `regionmill.Filters`. For a store only.

    Returns
    -------
    Evaluation
        The dictionary that `regionmill evaluate --json` prints.

    Raises
    ------
    RegionmillError
        If the truth or the results are malformed, it is not certain which images they mean or
        which way up a photo was labelled, the store is unfinished, or the split does not apply.

    Examples
    --------
    >>> figures = regionmill.evaluate("out.zarr", "VOC2012", split="val")
    >>> figures["mask"]["100"]["abo"]
    >>> regionmill.evaluate("out.zarr", "instances_val.json", objects=True)["detection"]["mask"]
    """
    scoring = Scoring(skip_difficult, top_k, filters, Cluster(workers, scheduler, client))
    url = proposals.url if isinstance(proposals, Store) else files.normalize(proposals)
    given = Filters.of(**filters).filters
    if given and not is_store(url):
        cause = f"is no store, so {next(iter(given))} cannot filter it; only top_k can"
        raise files.refusal(url, cause)
    with shown(progress):
        opened = open_truth(
            truth, split=split, keep_crowds=keep_crowds, truth_orientation=truth_orientation
        )
        return scoring.measure(url, opened).as_dict()


@dataclass(frozen=True)
class Scoring:
    """Which objects and proposals are scored, and where."""

    skip_difficult: bool = False
    top_k: int | None = None
    filters: FilterKeywords = field(default_factory=FilterKeywords)  # for stores only
    cluster: Cluster = field(default_factory=Cluster)

    def __post_init__(self) -> None:
        Settings.of(top_k=self.top_k)  # refuses one that is out of range

    def measure(self, url: str, truth: Truth) -> Tally:
        """Score a store or results. Raises `RegionmillError` if that leaves no object."""
        if is_store(url):
            store = Store(url)
            total = self.measure_store(store, match(truth, store.keys))
        else:
            from regionmill.evaluation.results import measure_results  # a store does without ijson

            total = settled(measure_results(url, truth, self.skip_difficult, self.top_k), truth.url)
        if total.counts["objects"] == 0:
            crowds = total.counts["crowds_skipped"]
            hint = f", only {crowds:,} crowds, which --keep-crowds would count" if crowds else ""
            raise files.refusal(truth.url, f"has no objects in the images that it matches{hint}")
        return total

    def measure_store(
        self, store: Store, matching: Matching, shards: Sequence[int] | None = None
    ) -> Tally:
        """Score some or all of a store's shards. `matching` is of the store's keys."""
        selection = Selection.of(store, self.top_k, self.filters, store.settings["orientation"])
        measure = partial(measure_shard, skip_difficult=self.skip_difficult, selection=selection)
        spans = map(store.positions, range(store.shard_count) if shards is None else shards)
        labels = (matching.labels(span.start, span.stop) for span in spans)
        tallies = map_shards(
            store, measure, labels, cluster=self.cluster, description="evaluate", shards=shards
        )
        unmatched = counted(truth_without_images=matching.truth_without_images)
        return settled(Tally.sum(tallies) + unmatched, matching.truth.url)


def measure_store(
    store: Store,
    matching: Matching,
    skip_difficult: bool,
    cluster: Cluster,
    shards: Sequence[int] | None = None,
) -> Evaluation:
    """Score all the proposals of a run's shards."""
    return Scoring(skip_difficult, cluster=cluster).measure_store(store, matching, shards).as_dict()


def is_store(url: str) -> bool:
    """Return whether there is a store at `url`, rather than results."""
    return files.is_file(f"{url}/{ROOT_FILE}")
