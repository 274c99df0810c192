"""Recall figures as text for a terminal."""

from __future__ import annotations

from typing import Any

from regionmill.evaluation.recall import KINDS, REPORTED

METRICS = {"abo": "ABO", "recall50": "recall@.5", "recall70": "recall@.7", "ar": "AR"}
_NOTES = {
    "failed_images": "failed images, whose objects count as missed",
    "images_without_results": "images without results, whose objects count as missed",
    "images_without_truth": "images without truth, left out",
    "truth_without_images": "truth without an image, left out",
    "difficult_skipped": "difficult objects, left out",
}
_MAX_CLASSES = 20


def recall_table(figures: dict[str, Any]) -> str:
    """Lay out what `Tally.as_dict()` gives."""
    kinds = [kind for kind in KINDS if kind in figures]
    lines = [
        f"{figures['objects']:,} objects in {figures['images']:,} images, "
        f"{figures['proposals_per_image']:,.0f} proposals an image"
    ]
    lines += [f"{note}: {count:,}" for note, count in notes(figures)]
    for kind in kinds:
        rows = [
            [f"top {budget:,}" if budget != "all" else "all", *_cells(figures[kind][str(budget)])]
            for budget in REPORTED
        ]
        lines += _columns([[kind, *METRICS.values()], *rows])
    for by in ("size", "class"):
        groups = figures[f"by_{by}"]
        if not groups or (by == "class" and len(groups) == 1):
            continue
        commonest = sorted(groups, key=lambda name: -groups[name]["objects"])[:_MAX_CLASSES]
        rows = [
            [_printable(name), f"{group['objects']:,}"]
            + [f"{at['abo']:.3f}" for at in group[kinds[0]].values()]
            for name, group in groups.items()
            if by == "size" or name in commonest
        ]
        heads = [f"{kinds[0]} ABO by {by}", "objects", *(f"@{budget}" for budget in REPORTED)]
        lines += _columns([heads, *rows])
        if len(groups) > _MAX_CLASSES:
            lines.append(
                f"and {len(groups) - _MAX_CLASSES:,} rarer classes, which `evaluate --json` lists"
            )
    return "\n".join(lines)


def notes(figures: dict[str, Any]) -> list[tuple[str, int]]:
    """What was left out of the figures or counted as missed, and how many of each."""
    return [(note, figures[name]) for name, note in _NOTES.items() if figures.get(name)]


def _cells(at: dict[str, float]) -> list[str]:
    return [f"{at[metric]:.3f}" for metric in METRICS]


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def _columns(rows: list[list[str]]) -> list[str]:
    first = max(len(row[0]) for row in rows)
    return ["", *(f"{row[0]:<{first}}" + "".join(f"{c:>11}" for c in row[1:]) for row in rows)]
