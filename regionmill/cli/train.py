"""Train a method's model on your own labelled images."""

import argparse
from importlib import import_module

from regionmill.cli.options import mount
from regionmill.methods import METHODS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    methods = parser.add_subparsers(title="methods", dest="method", metavar="METHOD", required=True)
    for name, method in METHODS.items():
        module = import_module(f"regionmill.cli.train_{method.package}")
        mount(methods, name, module).set_defaults(train=module.main)


def main(args: argparse.Namespace) -> int:
    from regionmill.models import check_destination

    check_destination(args.out)
    return args.train(args)
