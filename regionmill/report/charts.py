"""The report's line charts, as points in the unit square for the template to draw."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from regionmill.evaluation.figures import Kind
from regionmill.evaluation.tallies import BUDGETS, THRESHOLDS, Tally

_Metric = Literal["abo", "recall50", "recall70"]


class Point(NamedTuple):
    x: float
    y: float
    label: str


class Chart(NamedTuple):
    title: str
    x_label: str
    ticks: list[tuple[float, str]]
    lines: list[list[Point]]  # one for each tally; empty for one that lacks this kind


def recall_charts(tallies: list[Tally], kind: Kind) -> list[Chart]:
    """Chart ABO and recall against the number of proposals, then recall against IoU."""
    most = max(tally.counts["proposals"] / tally.counts["images"] for tally in tallies)
    counts = [budget for budget in BUDGETS if isinstance(budget, int)]
    last = next((count for count in counts if count >= max(most, 10)), counts[-1])
    counts = [count for count in counts if count <= last]
    titles: dict[_Metric, str] = {
        "abo": "ABO",
        "recall50": "Recall at IoU 0.5",
        "recall70": "Recall at IoU 0.7",
    }
    budgets = sorted({min(budget, last) for budget in (10, 100, 1000)})
    return [
        *(_against_count(tallies, kind, *metric, counts) for metric in titles.items()),
        *(_against_iou(tallies, kind, budget) for budget in budgets),
    ]


def _against_count(
    tallies: list[Tally], kind: Kind, metric: _Metric, title: str, counts: list[int]
) -> Chart:
    def place(count: int) -> float:
        return math.log(count) / math.log(counts[-1])

    lines = [
        [Point(place(n), tally.figures(kind, n)[metric], f"top {n:,}") for n in counts]
        if kind in tally.kinds
        else []
        for tally in tallies
    ]
    ticks = [(place(count), f"{count:,}") for count in (1, 10, 100, 1000) if count <= counts[-1]]
    return Chart(title, "proposals an image", ticks, lines)


def _against_iou(tallies: list[Tally], kind: Kind, budget: int) -> Chart:
    def line(tally: Tally) -> list[Point]:
        pairs = zip(THRESHOLDS, tally.recalls(kind)[BUDGETS.index(budget)], strict=True)
        return [Point(2 * iou - 1, found, f"IoU {iou:.2f}") for iou, found in pairs if iou >= 0.5]

    ticks = [(step / 5, f"{0.5 + step / 10:.1f}") for step in range(6)]
    lines = [line(tally) if kind in tally.kinds else [] for tally in tallies]
    return Chart(f"Recall of the top {budget:,}", "IoU", ticks, lines)
