"""Run the whole pipeline on sample photos and synthetic scenes, and print the scenes' recall."""

import argparse

from regionmill.methods import METHODS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "where to write (default: regionmill-demo)"
    parser.add_argument("out", metavar="DIR", nargs="?", default="regionmill-demo", help=about)
    parser.add_argument("--method", choices=METHODS, default="fast", help="default: fast")


def main(args: argparse.Namespace) -> int:
    from regionmill.demo.tour import demo

    demo(args.out, args.method)
    return 0
