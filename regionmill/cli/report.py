"""Write one self-contained HTML page about a store: recall, a gallery, failures and timings.

regionmill report out.zarr
regionmill report fast.zarr --truth VOC2012 --split val --compare gls.zarr other-tool.json
"""

import argparse

from regionmill.cli.evaluate import add_truth


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE")
    add("-o", "--out", metavar="HTML", default="report.html", help="default: report.html")
    add_truth(parser, required=False)
    about = "other stores or COCO results to plot beside it; needs --truth"
    add("--compare", metavar="STORE_OR_JSON", nargs="+", action="extend", default=[], help=about)
    add("--images", metavar="DIR", help="where the store's images are now, if they have moved")


def main(args: argparse.Namespace) -> int:
    from regionmill.report.page import write_report
    from regionmill.storage import files

    size = write_report(
        args.store,
        args.out,
        truth=args.truth,
        split=args.split,
        skip_difficult=args.skip_difficult,
        compare=args.compare,
        root=args.images,
        workers=args.workers,
    )
    print(f"{files.redact(args.out)}: {size / 1e6:.1f} MB")
    return 0
