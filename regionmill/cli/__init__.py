"""Propose class-independent object regions for images, and measure, export and show them."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from regionmill import __version__
from regionmill.errors import RegionmillError

COMMANDS = ("run", "status", "evaluate", "export", "show", "report", "train", "demo")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="regionmill", description=__doc__)
    parser.add_argument("--version", action="version", version=f"regionmill {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        if not find_spec(f"{__name__}.{name}"):
            continue
        module = import_module(f"{__name__}.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=about.partition("\n")[0],
            description=about,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        return args.main(args)
    except RegionmillError as error:
        print(f"regionmill: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("regionmill: interrupted", file=sys.stderr)
        return 130
