"""Measure the recall and precision of a store, or of any tool's results, against ground truth.

regionmill evaluate out.zarr --truth VOC2012 --split val
regionmill evaluate out.zarr --truth annotations/instances_val2017.json --objects
regionmill evaluate results.json --truth annotations/instances_val2017.json --json
"""

import argparse
import json
from typing import Any

from regionmill.cli import cluster, options
from regionmill.cli.label_options import add_label_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("proposals", metavar="STORE_OR_JSON", help="a store, a results file or a folder of them")
    add("--json", action="store_true", help="print every figure, as JSON")
    add_scoring(parser, truth_required=True)


def add_scoring(parser: argparse.ArgumentParser, truth_required: bool) -> None:
    """Add the flags that `report` has too."""
    add = parser.add_argument
    kinds = "a VOC root, a COCO file, or a folder of masks, of SA-1B's files or of XML boxes"
    add("--truth", metavar="PATH", required=truth_required, help=kinds)
    add("--split", metavar="S", help="which of a VOC root's images, such as val")
    add("--skip-difficult", action="store_true", help="leave out objects marked difficult")
    add_label_options(parser)
    options.add_filters(parser)
    cluster.add_arguments(parser)


def scoring(args: argparse.Namespace) -> dict[str, Any]:
    """Return the flags of `add_scoring` as keywords, but for the cluster's."""
    names = "truth", "split", "skip_difficult", "keep_crowds", "truth_orientation"
    return {name: getattr(args, name) for name in names} | options.given(args)


def main(args: argparse.Namespace) -> int:
    from regionmill.evaluation.table import recall_table
    from regionmill.pipeline.evaluate import evaluate

    with cluster.connected(args) as where:
        figures = evaluate(args.proposals, **scoring(args), **where)
    print(json.dumps(figures, indent=2) if args.json else recall_table(figures))
    return 0
