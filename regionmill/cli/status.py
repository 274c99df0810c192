"""Say how far a store is: done, failed and why, remaining, rate and time left.

It needs only the store, so it works during a run and from any machine.
"""

import argparse
import json

from regionmill.cli import cluster


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE", help="a path or URL")
    add("--json", action="store_true", help="print JSON, with every failed image")
    add(
        "--verify",
        action="store_true",
        help="read everything back: name changed images, and mark damage for the next run",
    )
    cluster.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from regionmill.pipeline.status import describe, status
    from regionmill.storage.store.reader import Store

    store = Store(args.store)
    with cluster.connected(args) as where:
        state = status(store, verify=args.verify, **where)
    print(json.dumps(state, indent=2) if args.json else describe(store.url, state))
    return 0
