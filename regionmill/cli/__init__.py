"""Propose class-independent object regions for images, and measure, export and show them."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from regionmill import __version__, progress
from regionmill.cli.options import mount
from regionmill.errors import RegionmillError

COMMANDS = ("run", "status", "merge", "evaluate", "export", "show", "report", "train", "demo")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="regionmill", description=__doc__)
    parser.add_argument("--version", action="version", version=f"regionmill {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        command = mount(commands, name, module)
        command.set_defaults(main=module.main)
        if name != "train":  # its methods are commands of their own, each with the flag
            command.add_argument(
                "--quiet", action="store_true", default=argparse.SUPPRESS, help="show no progress"
            )
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args, surplus = parser.parse_known_args(argv)
    if surplus and not any(word.startswith("-") for word in surplus):
        count = f"{len(surplus):,} too many, from {surplus[0]}"
        parser.error(f"unrecognized arguments: {count}; put a pattern such as '*.tar' in quotes")
    if surplus:
        parser.error(f"unrecognized arguments: {' '.join(surplus)}")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    atexit.register(gc.freeze)  # or Python would spend a tenth of a second freeing its modules
    try:
        with progress.shown(not getattr(args, "quiet", False)):
            status = args.main(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as after `| head`; Python would fail again flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except RegionmillError as error:
        print(f"regionmill: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("regionmill: interrupted", file=sys.stderr)
        return 130
