"""The state of a store, from the store alone: so during a run too, and from any machine."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from tqdm import tqdm

from regionmill.pipeline.shards import map_shards
from regionmill.storage import files
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status
from regionmill.storage.store.runs import LOG_SECONDS, read_logs
from regionmill.storage.store.shards import DamagedStore
from regionmill.storage.store.writer import unmark_list, unmark_shard

_SILENT_SECONDS = 6 * LOG_SECONDS  # a run whose log is older was killed
_NAMED_PER_CAUSE = 100


def status(store: Store, *, verify: bool = False, workers: int | None = None) -> dict[str, Any]:
    """What `status --json` prints. `verify` reads everything, and marks damage to be rebuilt."""
    damaged = _verify(store, workers) if verify else {}
    statuses = np.zeros(len(store), np.uint8)
    failed: dict[str, str] = {}

    def look(shard: int) -> None:
        try:
            info = store.shards.info(shard)
            if (info[:, 0] > Status.OK).any():
                failed.update(store.shard_failures(shard))
            statuses[shard * store.shard_size :][: len(info)] = info[:, 0]
        except DamagedStore as error:
            damaged.setdefault(str(shard), error.problem)

    list(store.shards.each(look, store.shards.marked()))
    done, remaining = (int(np.count_nonzero(statuses == s)) for s in (Status.OK, Status.PENDING))
    now = time.time()
    logs = read_logs(store.url)
    live = [log for log in logs if not log.ended and now - log.updated < _SILENT_SECONDS]
    rate = sum(log.rate for log in live) if remaining else 0.0
    return {
        "total": len(store),
        "done": done,
        "remaining": remaining,
        "failed": dict(sorted(failed.items())),
        "failed_by_cause": dict(Counter(failed.values()).most_common()),
        "running": len(live) if remaining else 0,
        "rate": rate or None,
        "seconds_left": remaining / rate if rate else None,
        "verified": verify,
        "damaged": damaged,
        "settings": store.settings,
    }


def describe(url: str, state: dict[str, Any]) -> str:
    """`status` in words."""
    settings = state["settings"]
    lines = [
        f"{files.redact(url)}: method {settings['method']}, top {settings['top_k'] or 'all'}",
        f"{state['total']:,} images: {state['done']:,} done, {len(state['failed']):,} failed, "
        f"{state['remaining']:,} remaining",
    ]
    if state["rate"]:
        left = tqdm.format_interval(state["seconds_left"])
        lines.append(f"Running at {state['rate']:,.1f} images/s, {left} left.")
    elif state["running"]:
        lines.append("A run has started.")
    elif state["remaining"]:
        lines.append("No run is at work; repeat `regionmill run` to finish.")
    by_cause = defaultdict(list)
    for key, cause in state["failed"].items():
        by_cause[cause].append(key)
    for cause, count in state["failed_by_cause"].items():
        lines.append(f"{count:,} failed: {cause}")
        lines += [f"  {key}" for key in by_cause[cause][:_NAMED_PER_CAUSE]]
        if count > _NAMED_PER_CAUSE:
            lines.append(f"  and {count - _NAMED_PER_CAUSE:,} more, which --json lists")
    lines += [f"Damaged shard {shard}: {problem}" for shard, problem in state["damaged"].items()]
    if state["verified"]:
        found = state["damaged"]
        lines.append("The next run rebuilds the damage." if found else "Verified: no damage.")
    elif state["damaged"]:
        lines.append("`regionmill status --verify` finds all damage, and has it rebuilt.")
    # A file's name may hold control characters, which a terminal would obey.
    return "\n".join(line if line.isprintable() else ascii(line)[1:-1] for line in lines)


def _verify(store: Store, workers: int | None) -> dict[str, str]:
    damaged = {}
    try:
        store.shards.verify_list()
    except DamagedStore as error:
        damaged["list"] = error.problem
        unmark_list(store.url)
    marked = store.shards.marked()
    problems = map_shards(store, _problem, description="verifying", workers=workers, shards=marked)
    for shard, problem in zip(marked, problems, strict=True):
        if problem is not None:
            damaged[str(shard)] = problem
            unmark_shard(store.url, store.manifest, shard)
    return damaged


def _problem(store: Store, shard: int) -> str | None:
    try:
        store.shards.verify(shard)
    except DamagedStore as error:
        return error.problem
    return None
