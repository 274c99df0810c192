"""Write one self-contained HTML page about a store: recall, a gallery, failures and timings.

regionmill report out.zarr
regionmill report out.zarr --objects
regionmill report fast.zarr --truth VOC2012 --split val --compare gls.zarr other-tool.json
"""

import argparse

from regionmill.cli import cluster
from regionmill.cli.evaluate import add_scoring, scoring


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE")
    add("-o", "--out", metavar="HTML", default="report.html", help="default: report.html")
    about = "other stores or COCO results to plot beside it; needs --truth"
    add("--compare", metavar="STORE_OR_JSON", nargs="+", action="extend", default=[], help=about)
    add("--images", metavar="DIR", help="where the store's images are now, if they have moved")
    add_scoring(parser, truth_required=False)


def main(args: argparse.Namespace) -> int:
    from regionmill.report.page import write_report
    from regionmill.storage import files

    with cluster.connected(args) as where:
        size = write_report(
            args.store, args.out, compare=args.compare, root=args.images, **scoring(args), **where
        )
    print(f"{files.redact(args.out)}: {size / 1e6:.1f} MB")
    return 0
