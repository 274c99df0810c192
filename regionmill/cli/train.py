"""Train a method's model on your own labelled images."""

import argparse

from regionmill.cli import train_gls, train_learned, train_multicue
from regionmill.cli.options import mount

_MODULES = {
    "fast": train_learned,
    "deep": train_learned,
    "gls": train_gls,
    "multicue": train_multicue,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    methods = parser.add_subparsers(title="methods", dest="method", metavar="METHOD", required=True)
    for name, module in _MODULES.items():
        mount(methods, name, module)


def main(args: argparse.Namespace) -> int:
    from regionmill.models import check_destination

    check_destination(args.out)
    return _MODULES[args.method].main(args)
