"""Write a store's proposals in a format that another tool reads: plan, encode shards, join."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np

from regionmill.keywords import with_keywords
from regionmill.methods import METHODS
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.export_output import Output
from regionmill.pipeline.export_plan import ExportPlan, with_ids, with_unique_names
from regionmill.pipeline.export_worker import Counts, estimate_bytes
from regionmill.progress import is_shown, shown
from regionmill.regions.exif import Orientation
from regionmill.regions.filters import FilterKeywords, Filters
from regionmill.storage import files, images
from regionmill.storage.exports import formats, index, ownership, space
from regionmill.storage.exports.formats import FolderFormat
from regionmill.storage.exports.items import Options
from regionmill.storage.files import Location
from regionmill.storage.store.changes import stale_images
from regionmill.storage.store.reader import Store
from regionmill.storage.store.selection import Selection, finished_positions, open_at

if TYPE_CHECKING:
    from distributed import Client

FormatName = Literal[
    "coco", "coco-dataset", "yolo", "parquet", "crops", "detectron2", "mmdet", "sa1b", "labelmap"
]


@with_keywords(Filters)
def export(
    store: Store | Location,
    out: Location,
    format: FormatName | None = None,
    *,
    top_k: int | None = None,
    orientation: Orientation | None = None,
    truth: Location | None = None,
    ids: Literal["store", "stem", "digits"] = "store",
    regions: int = 16,
    polygons: bool = False,
    rle: bool = False,
    background: bool = True,
    tars: bool = False,
    root: Location | None = None,
    partial: bool = False,
    allow_stale: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    progress: bool = True,
    **filters: Unpack[FilterKeywords],
) -> None:
    """Write a store's proposals in a format that another tool reads, with an index beside them.

    Parameters
    ----------
    store : Store, path or URL
        A store that `run` wrote.
    out : path or URL
        The file to write, or the folder for "yolo", "crops", "sa1b" and "labelmap".
    format : str, optional
        "coco", "coco-dataset", "yolo", "parquet", "crops", "detectron2", "mmdet", "sa1b" or
        "labelmap". By default "parquet" for a name that ends in .parquet, "crops" for .tar, and
        else "coco".
    top_k : int, optional
        How many proposals an image at most, after the filters. By default, all, but "yolo" then
        takes the whole objects.
    orientation : {"upright", "stored"}, optional
        The frame, in place of the one that the format's consumers use.
    truth : path or URL, optional
        A COCO file. Its images alone are exported, under its ids and in its frames.
    ids : {"store", "stem", "digits"}
        The store's ids, each file's stem, or the stem's digits as a number.
    regions : int
        For "labelmap": the most regions in an image.
    polygons : bool
        For "coco-dataset": write polygons in place of RLE.
    rle : bool
        For "parquet": add a column with each mask's RLE.
    background : bool
        For "crops": False makes what lies outside the mask black and transparent.
    tars : bool
        For "crops": write WebDataset tars in place of single pictures.
    root : path or URL, optional
        Where the images are, if they have moved since the run.
    partial : bool
        Whether to export the finished part of an unfinished store.
    allow_stale : bool
        Whether to export even if images have been changed or removed since the run.
    workers : int, optional
        How many local processes. By default, every usable core if the job proves long.
    scheduler : str, optional
        The address of a Dask scheduler to work on.
    client : distributed.Client, optional
        A Dask client to work on.
    progress : bool
        Whether to show progress, and to say what was written.
    **filters
        `objects`, `min_area` and the other keywords of `regionmill.Filters`.

    Raises
    ------
    RegionmillError
        If the store is unfinished or stale, if `out` holds something other than an earlier export
        or has been edited since, or if its disk is too small.

    Examples
    --------
    >>> regionmill.export("out.zarr", "boxes.parquet", top_k=100)
    >>> regionmill.export("out.zarr", "dataset", "yolo")
    """
    cluster = Cluster(workers, scheduler, client)
    url = files.normalize(out)
    name, chosen = formats.choose(format, url, as_folder=os.fspath(out).endswith(("/", os.sep)))
    options = Options(regions=regions, polygons=polygons, rle=rle, background=background, tars=tars)
    formats.check_options(name, options)
    store = open_at(store, root)
    if name == "yolo" and top_k is None and "objects" not in filters:
        filters["objects"] = _needs_objects_picked(store) or "min_confidence" in filters
    plan = ExportPlan(
        store=store,
        out=url,
        format_name=name,
        format=chosen,
        options=replace(options, category_id=store.category_id),
        selection=Selection.of(store, top_k, filters, orientation or chosen.orientation),
        as_opencv_reads=name == "mmdet" and orientation is None,
    )
    ownership.check_output(url, plan.is_folder, _header(plan))
    finished, about_the_others = finished_positions(store, store.statuses(), partial, "--partial")

    with shown(progress):
        if not allow_stale:
            _refuse_stale(plan)
        plan = with_unique_names(with_ids(plan, truth, ids))
        positions = plan.included(finished)
        size = estimate_bytes(plan, positions)
        _say(space.require(url, size))

        header = replace(_header(plan), failed=_keys_without_proposals(plan, finished))
        output = Output(plan, header, cluster, size)
        with files.refusing(url):
            if isinstance(chosen, FolderFormat):
                output.write_folder(chosen, positions)
            else:
                output.write_file(chosen)
        _report(plan, output.counts, about_the_others)


def _needs_objects_picked(store: Store) -> bool:
    """Whether the store holds overlapping proposals. Raises if its method cannot pick objects."""
    method = store.settings["method"]
    if not METHODS[method].predicts_iou:
        cause = f"YOLO's labels are whole objects, which {method} cannot pick"
        raise files.refusal(store.url, f"{cause}: give --top-k, or run another method")
    return not store.settings.get("objects")


def _header(plan: ExportPlan) -> index.Header:
    both_local = files.is_local(plan.store.url) and files.is_local(plan.out)
    return index.Header(
        format=plan.format_name,
        store=files.redact(plan.store.url),
        list_digest=plan.store.manifest.list_digest,
        orientation=plan.selection.orientation,
        top_k=plan.selection.top_k,
        filters=plan.selection.filters,
        root=plan.store.manifest.origin["root"],
        relative_store=os.path.relpath(plan.store.url, plan.out) if both_local else "",
    )


def _refuse_stale(plan: ExportPlan) -> None:
    store = plan.store
    changes = stale_images(store)
    if changes is None:
        root = files.redact(store.origin.root)
        _say(f"The images in {root} cannot be reached, so changes to them go unnoticed")
        if plan.as_opencv_reads:
            _say("Turned photos are taken to have their orientation in EXIF, which OpenCV applies")
    elif changes:
        raise files.refusal(
            store.url,
            f"its proposals are stale, since its images are not as they were: {changes}. Repeat "
            "`regionmill run` with --update, or export them as they are with --allow-stale",
        )


def _keys_without_proposals(plan: ExportPlan, finished: np.ndarray) -> list[str]:
    others = np.setdiff1d(np.arange(len(plan.store)), finished, assume_unique=True)
    wanted = set(plan.included(others).tolist())
    if not wanted:
        return []
    return [key for position, key in enumerate(plan.store.keys) if position in wanted]


def _report(plan: ExportPlan, counts: Counts, about_the_others: str) -> None:
    only_objects = plan.selection.only_objects
    what = f"{counts.proposals:,} {'objects' if only_objects else 'proposals'}"
    _say(f"Wrote {what} of {counts.images:,} images to {files.redact(plan.out)}")
    _say(f"Keys and ids: {files.redact(index.location(plan.out, plan.is_folder))}")
    if about_the_others:
        _say(f"{'Empty' if plan.format.lists_failed else 'No'} entries: {about_the_others}")
    if plan.ids is not None and None in plan.ids:
        _say(f"Left out {plan.ids.count(None):,} images that the truth does not list")
    if plan.format_name == "detectron2" and plan.store.origin.kind == "voc" and plan.ids is None:
        _say("Ids are numbers. For VOC, Detectron2 needs --ids stem, and wetectron --ids digits")
    if plan.format_name == "coco-dataset" and any(map(_is_heic, plan.store.keys)):
        _say(
            "It names HEIC files, which OpenCV and most tools cannot read. "
            "--format yolo comes with JPEG copies"
        )
    if plan.format_name == "yolo" and not only_objects:
        _say("These labels are overlapping proposals. For whole, distinct objects, give --objects")


def _is_heic(key: str) -> bool:
    return key.lower().endswith(tuple(images.HEIF_EXTENSIONS))


def _say(line: str) -> None:
    if is_shown():
        print(line, flush=True)
