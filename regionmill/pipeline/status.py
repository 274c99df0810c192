"""The state of a store, from the store alone: so during a run too, and from any machine."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from tqdm import tqdm

from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.verify import Findings, verify_store
from regionmill.progress import shown
from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.store.manifest import DamagedStore
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status
from regionmill.storage.store.runs import LOG_SECONDS, read_logs
from regionmill.storage.store.shards import problem_of

if TYPE_CHECKING:
    from distributed import Client

_SILENT_SECONDS = 6 * LOG_SECONDS  # a run whose log is older was killed
_NAMED = 100  # keys under each heading


class StoreStatus(TypedDict):
    """What `regionmill.status` returns, and `regionmill status --json` prints."""

    total: int
    done: int  # images with proposals
    remaining: int  # images that have not been tried
    failed: dict[str, str]  # the cause for each key
    failed_by_cause: dict[str, int]
    running: int  # live runs
    rate: float | None  # images a second
    seconds_left: float | None
    verified: bool
    damaged: dict[str, str]  # the problem of each shard, or of the "list"
    source_verified: bool
    changed: list[str]  # keys whose files are not the ones that were searched
    unreadable: list[str]  # keys with proposals whose files are gone, or cannot be read
    settings: dict[str, Any]
    model: str | None  # the user's own model file
    versions: dict[str, list[str]]


def status(
    store: Store | Location,
    *,
    verify: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    progress: bool = True,
) -> StoreStatus:
    """Say how far a store is. It needs only the store, so it works during a run too.

    Parameters
    ----------
    store : Store, path or URL
    verify : bool
        Read the whole store and its images back. Damaged shards and changed images are named,
        and marked for the next run.
    workers, scheduler, client, progress
        As for `run`. Only `verify` uses them.

    Returns
    -------
    StoreStatus
        A dict with the fields of `regionmill status --json`.

    Raises
    ------
    RegionmillError
        If there is no store there, or its root metadata is damaged.

    Examples
    --------
    >>> regionmill.status("photos.zarr")["remaining"]
    0
    """
    store = store if isinstance(store, Store) else Store(store)
    cluster = Cluster(workers, scheduler, client)
    with shown(progress):
        found = verify_store(store, cluster) if verify else Findings()
    damaged_shards: dict[int, DamagedStore] = {}
    by_row = store.shards.outcomes(damaged_shards)["status"]
    statuses, failed = by_row, {}
    try:
        statuses = by_row[store.live_rows()]
        failed = store.failures(statuses)
    except DamagedStore as error:
        found.damaged.setdefault("list", problem_of(error))
    damaged = {str(shard): problem_of(error) for shard, error in damaged_shards.items()}

    remaining = int(np.count_nonzero(statuses == Status.PENDING))
    now = time.time()
    logs = read_logs(store.url) if remaining else []
    live = [log for log in logs if not log.ended and now - log.updated < _SILENT_SECONDS]
    rate = sum(log.rate for log in live)
    return StoreStatus(
        total=len(store),
        done=int(np.count_nonzero(statuses == Status.OK)),
        remaining=remaining,
        failed=dict(sorted(failed.items())),
        failed_by_cause=dict(Counter(failed.values()).most_common()),
        running=len(live),
        rate=rate or None,
        seconds_left=remaining / rate if rate else None,
        verified=verify,
        damaged=damaged | found.damaged,
        source_verified=found.source_verified,
        changed=found.changed,
        unreadable=found.unreadable,
        settings=store.settings,
        model=store.manifest.weights.get("model"),
        versions=store.versions(),
    )


def describe(url: str, state: StoreStatus) -> str:
    """Return `status` in words."""
    lines = [
        f"{files.redact(url)}: {describe_settings(state['settings'], state['model'])}",
        f"{state['total']:,} images: {state['done']:,} done, {len(state['failed']):,} failed, "
        f"{state['remaining']:,} remaining",
    ]
    if state["rate"]:
        left = tqdm.format_interval(state["seconds_left"] or 0)
        lines.append(f"Running at {state['rate']:,.1f} images/s, {left} left.")
    elif state["running"]:
        lines.append("A run has started.")
    elif state["remaining"]:
        lines.append("No run is at work; repeat `regionmill run` to finish.")
    for library, versions in state["versions"].items():
        if len(versions) > 1:
            lines.append(f"Searched with several versions of {library}: {', '.join(versions)}.")

    by_cause = defaultdict(list)
    for key, cause in state["failed"].items():
        by_cause[cause].append(key)
    for cause in state["failed_by_cause"]:
        lines += _listed(f"failed: {cause}", by_cause[cause])
    lines += _listed("changed since they were searched:", state["changed"])
    lines += _listed("gone from the source, or unreadable:", state["unreadable"])
    for part, problem in state["damaged"].items():
        name = "list of images" if part == "list" else f"shard {part}"
        lines.append(f"Damaged {name}: {problem}")
    lines += _verdict(state)
    # A file's name may hold control characters, which a terminal would obey.
    return "\n".join(line if line.isprintable() else ascii(line)[1:-1] for line in lines)


def describe_settings(settings: dict[str, Any], model: str | None) -> str:
    """Return the main settings in words, and any other that is not at its default."""
    method, top_k, resolution = settings["method"], settings["top_k"], settings["resolution"]
    words = [f"method {method}", f"top {top_k or 'all'}", f"resolution {resolution}"]
    for name, default in Settings().as_dict().items():
        value = settings[name]
        if name not in ("method", "top_k", "resolution") and value != default:
            words.append(name if value is True else f"{name} {value}")
    if model is not None:
        words.append(f"model {model}")
    return ", ".join(words)


def _listed(heading: str, keys: list[str]) -> list[str]:
    if not keys:
        return []
    lines = [f"{len(keys):,} {heading}", *(f"  {key}" for key in keys[:_NAMED])]
    if len(keys) > _NAMED:
        lines.append(f"  and {len(keys) - _NAMED:,} more, which --json lists")
    return lines


def _verdict(state: StoreStatus) -> list[str]:
    if not state["verified"]:
        advice = "`regionmill status --verify` finds all damage, and has it rebuilt."
        return [advice] if state["damaged"] else []
    lines = []
    if state["damaged"]:
        lines.append("The next run rebuilds the damage.")
    if state["changed"] or state["unreadable"]:
        lines.append("`regionmill run --update` brings the store up to date with its source.")
    lines = lines or ["Verified: no damage."]
    if state["done"] and not state["source_verified"]:
        lines.append("The images could not be reached, so they were not compared.")
        lines.append("If they have moved, repeat `regionmill run` with their new path.")
    elif not state["changed"] and not state["unreadable"]:
        lines.append("Images that were added since the last run are found only by `run`.")
    return lines
