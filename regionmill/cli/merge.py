"""Join stores of equal settings into a new one, without searching again.

An image that is in several counts once, and ids that clash are renumbered. With a single
store, it writes a copy without the data of removed images.

  regionmill merge 2024.zarr 2025.zarr all.zarr
"""

import argparse

from regionmill.cli import cluster


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stores", metavar="STORE", nargs="+", help="the stores to join")
    parser.add_argument("out", metavar="OUT", help="the new store: a path or URL")
    cluster.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from regionmill.pipeline.merge import merge
    from regionmill.pipeline.status import describe, status

    with cluster.connected(args) as where:
        merged = merge(args.stores, args.out, **where)
    print(describe(merged.url, status(merged)))
    return 0
