"""The figures as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from regionmill.evaluation.figures import KINDS, NOTES, Evaluation, Group, Kind
from regionmill.evaluation.tallies import REPORTED

METRICS = {"abo": "ABO", "recall50": "recall@.5", "recall70": "recall@.7", "ar": "AR"}
DETECTION_METRICS = {
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
}
_MAX_CLASSES = 20


def recall_table(figures: Evaluation) -> str:
    """Lay out what `regionmill.evaluate` returns."""
    kinds = [kind for kind in KINDS if kind in figures]
    lines = [
        f"{figures['objects']:,} objects in {figures['images']:,} images, "
        f"{figures['proposals_per_image']:,.0f} proposals an image"
    ]
    lines += [f"{note}: {count:,}" for note, count in notes(figures)]
    if not kinds:
        return "\n".join(lines)
    for kind in kinds:
        rows = [
            [top if top == "all" else f"top {int(top):,}", *_cells(recall, METRICS)]
            for top, recall in figures[kind].items()
        ]
        lines += _columns([[kind, *METRICS.values()], *rows])
    detection = figures["detection"]
    if detection:
        rows = [[kind, *_cells(one, DETECTION_METRICS)] for kind, one in detection.items()]
        lines += _columns([["one to one", *DETECTION_METRICS.values()], *rows])
    for kind in kinds:
        lines += _by_group(figures["by_size"], "size", kind, "ar")
    lines += _by_group(figures["by_size"], "size", kinds[0], "abo")

    classes = figures["by_class"]
    if len(classes) > 1:
        commonest = sorted(classes, key=lambda name: -classes[name]["objects"])[:_MAX_CLASSES]
        shown = {name: group for name, group in classes.items() if name in commonest}
        lines += _by_group(shown, "class", kinds[0], "abo")
    if len(classes) > _MAX_CLASSES:
        rarer = len(classes) - _MAX_CLASSES
        lines.append(f"and {rarer:,} rarer classes, which `evaluate --json` lists")
    return "\n".join(lines)


def notes(figures: Mapping[str, Any]) -> list[tuple[str, int]]:
    """Return what was left out of the figures or counted as missed, and how many of each."""
    return [(note, figures[name]) for name, note in NOTES.items() if figures[name]]


def _by_group(groups: dict[str, Group], by: str, kind: Kind, metric: str) -> list[str]:
    heads = [f"{kind} {METRICS[metric]} by {by}", "objects", *(f"@{top}" for top in REPORTED)]
    rows = []
    for name, group in groups.items():
        if kind in group:
            recalls: Iterable[Mapping[str, Any]] = group[kind].values()
            cells = [f"{recall[metric]:.3f}" for recall in recalls]
            rows.append([_printable(name), f"{group['objects']:,}", *cells])
    return _columns([heads, *rows])


def _cells(figures: Mapping[str, Any], metrics: Iterable[str]) -> list[str]:
    return [f"{figures[metric]:.3f}" for metric in metrics]


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def _columns(rows: list[list[str]]) -> list[str]:
    """Align the rows as lines of a table, after an empty line."""
    width = max(len(name) for name, *_ in rows)
    lines = [""]
    for name, *cells in rows:
        lines.append(name.ljust(width) + "".join(cell.rjust(11) for cell in cells))
    return lines
