"""Gather what the report shows, and fill in its template."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import jinja2
import numpy as np

from regionmill import __version__
from regionmill.errors import RegionmillError
from regionmill.evaluation.table import DETECTION_METRICS, METRICS, notes
from regionmill.evaluation.tallies import REPORTED, SIZES, Tally
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.evaluate import Scoring
from regionmill.regions.exif import Orientation
from regionmill.regions.filters import FilterKeywords
from regionmill.report import charts
from regionmill.report.pictures import Pictures
from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status
from regionmill.storage.store.selection import Selection
from regionmill.storage.truth import open_truth

if TYPE_CHECKING:
    from distributed import Client

# With the pictures' own budget, these keep the page under 20 MB for a store of any size.
MAX_FAILURES, MAX_CLASSES, MAX_COMPARED = 500, 1000, 7
_OWN_START = re.compile(
    r"\s*<!doctype html>.*?<title>[^<]* · regionmill report</title>".encode(), re.DOTALL
)


def write_report(
    store: Location,
    out: Location,
    *,
    truth: Location | None = None,
    split: str | None = None,
    skip_difficult: bool = False,
    keep_crowds: bool = False,
    truth_orientation: Orientation | None = None,
    compare: Sequence[Location] = (),
    root: Location | None = None,
    top_k: int | None = None,
    workers: int | None = None,
    client: Client | None = None,
    **filters: Unpack[FilterKeywords],
) -> int:
    """Write the page, and return its size in bytes.

    `compare` names other stores or results to plot, and `root` the folder of the store's images
    if they have moved. The other keywords are those of `regionmill.evaluate`. The filters apply
    to every store, and results are taken as they are.
    """
    out = files.normalize(out)
    _check_output(out)
    if truth is None and (compare or split is not None):
        raise RegionmillError(f"{'--compare' if compare else '--split'} needs --truth")
    if len(compare) > MAX_COMPARED:
        raise RegionmillError(f"a report compares at most {MAX_COMPARED} others")
    opened = Store(store, root)
    # This refuses a filter that the store's method cannot support.
    selection = Selection.of(opened, top_k, filters, opened.settings["orientation"])
    statuses = opened.statuses()
    pictures = Pictures(opened, selection)
    context = _overview(opened, statuses)
    context["selection"] = ({"top_k": top_k} if top_k else {}) | dict(selection.filters)
    if truth is not None:
        labels = open_truth(
            truth, split=split, keep_crowds=keep_crowds, truth_orientation=truth_orientation
        )
        scoring = Scoring(skip_difficult, top_k, filters, Cluster(workers, client=client))
        urls = [opened.url, *map(files.normalize, compare)]
        tallies = [scoring.measure(url, labels) for url in urls]
        context["recall"] = _recall(_short_names(urls), tallies)
        context["truth"] = files.redact(posixpath.basename(labels.url))
        context["misses"] = pictures.misses(tallies[0].worst, labels)
    context["gallery"] = pictures.gallery(np.flatnonzero(statuses == Status.OK))
    context["unshown"] = pictures.first_error
    page = _template().render(context).encode(errors="replace")
    files.write(out, page)
    return len(page)


def _check_output(url: str) -> None:
    """Refuse a name that is not a web page's, or a file there that is no earlier report."""
    if files.extension(url) not in (".html", ".htm"):
        raise files.refusal(url, "the report is a web page, so end its name with .html")
    with files.refusing(url):
        if not files.exists(url):
            return
        if files.is_folder(url) or not _OWN_START.match(files.read(url, 0, 1 << 14)):
            raise files.refusal(
                url, "is no report of regionmill's: remove it, or name another file"
            )


def _overview(store: Store, statuses: np.ndarray) -> dict[str, Any]:
    failed = np.flatnonzero(statuses > Status.OK)
    listed = np.zeros_like(statuses)  # only these shards' causes are read
    listed[failed[:MAX_FAILURES]] = Status.BAD
    defaults = Settings().as_dict()
    settings = {  # the main ones, and any that are not at their defaults
        name: value
        for name, value in store.settings.items()
        if name in ("method", "top_k", "orientation") or value != defaults.get(name)
    }
    return {
        "version": __version__,
        "name": _short_names([store.url])[0],
        "settings": settings | {"top_k": settings.get("top_k") or "all"},
        "total": len(store),
        "done": int(np.count_nonzero(statuses == Status.OK)),
        "remaining": int(np.count_nonzero(statuses == Status.PENDING)),
        "failed": len(failed),
        "failure_kinds": Counter(Status(s).name.lower() for s in statuses[failed].tolist()),
        "failures": list(store.failures(listed).items())[:MAX_FAILURES],
        "stages": store.stage_seconds(),
    }


def _recall(names: list[str], tallies: list[Tally]) -> dict[str, Any]:
    figures = [tally.as_dict() for tally in tallies]
    classes = figures[0]["by_class"]
    commonest = sorted(classes, key=lambda name: -classes[name]["objects"])
    return {
        "names": names,
        "figures": figures,
        "notes": [notes(one) for one in figures],
        "comparable": len({(one["objects"], one["images"]) for one in figures}) == 1,
        "kinds": tallies[0].kinds,
        "charts": {kind: charts.recall_charts(tallies, kind) for kind in tallies[0].kinds},
        "budgets": [str(budget) for budget in REPORTED],
        "metrics": METRICS,
        "detection_metrics": DETECTION_METRICS,
        "sizes": list(SIZES),
        "groups": {"size": list(figures[0]["by_size"]), "class": commonest[:MAX_CLASSES]},
    }


def _short_names(urls: list[str]) -> list[str]:
    """Return the last part of each path, or as many parts as tell them apart."""
    parts = [files.redact(url).split("/") for url in urls]
    for count in range(1, max(map(len, parts)) + 1):
        names = ["/".join(path[-count:]) for path in parts]
        if len(set(names)) == len(set(urls)):
            break
    return names


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["whole"] = "{:,.0f}".format
    environment.filters["figure"] = "{:.3f}".format
    return environment.get_template("page.html")
