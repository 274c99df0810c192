"""Measure the recall of a store, or of any tool's COCO results, against ground truth.

regionmill evaluate out.zarr --truth VOC2012 --split val
regionmill evaluate results.json --truth annotations/instances_val2017.json --json
"""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("proposals", metavar="STORE_OR_JSON", help="a store, a results file or a folder of them")
    add_truth(parser, required=True)
    add("--json", action="store_true", help="print every figure, as JSON")


def add_truth(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument
    kinds = "a VOC root, a COCO file, or a folder of mask PNGs or of XML boxes"
    add("--truth", metavar="PATH", required=required, help=kinds)
    add("--split", metavar="S", help="which of a VOC root's images, such as val")
    add("--skip-difficult", action="store_true", help="leave out objects marked difficult")
    add("--workers", type=int, metavar="N", help="processes for a large store (default: all cores)")


def main(args: argparse.Namespace) -> int:
    from regionmill.evaluation.table import recall_table
    from regionmill.pipeline.evaluate import evaluate

    figures = evaluate(
        args.proposals,
        args.truth,
        split=args.split,
        skip_difficult=args.skip_difficult,
        workers=args.workers,
    )
    print(json.dumps(figures, indent=2) if args.json else recall_table(figures))
    return 0
