"""Flags that several commands share. One that is not given is left out of the namespace."""

import argparse
from dataclasses import fields
from types import ModuleType
from typing import TYPE_CHECKING, Any

from regionmill.cli.label_options import add_label_options
from regionmill.errors import RegionmillError
from regionmill.methods import METHODS
from regionmill.regions.exif import ORIENTATIONS
from regionmill.settings import SUPERPIXELS, Settings

if TYPE_CHECKING:  # it would slow --help
    from regionmill.storage.truth import Labelled

SOURCE_AND_TRUTH: dict[str, Any] = {
    "nargs": "+",
    "metavar": ("SOURCE", "TRUTH"),
    "action": "append",
    "default": [],
}
_FILTER_HELP = {
    "min_area": ("A", "least mask area: pixels, or a share of the image if under 1"),
    "max_area": ("A", "greatest mask area: pixels, or a share of the image if at most 1"),
    "min_side": ("PIXELS", "least box side"),
    "min_predicted_iou": ("IOU", "least predicted IoU with a real region"),
    "mask_nms": ("IOU", "drop a proposal whose mask overlaps a better one's by more than this"),
    "box_nms": ("IOU", "drop a proposal whose box overlaps a better one's by more than this"),
    "min_confidence": ("C", "with --objects: higher for precision, lower for recall"),
}


def mount(commands: Any, name: str, module: ModuleType) -> argparse.ArgumentParser:
    """Add a module's `add_arguments` as a subcommand, with its docstring as the help."""
    about = module.__doc__ or ""
    parser = commands.add_parser(
        name,
        help=about.partition("\n")[0],
        description=about,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    module.add_arguments(parser)
    return parser


def count_or_all(text: str) -> int | None:
    if text.lower() == "all":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number from 1, or 'all', not {text!r}")
    return int(text)


def add_filters(parser: argparse.ArgumentParser, top_k: str = "all") -> None:
    """Add --top-k, whose default is described by `top_k`, and the filters."""
    group = parser.add_argument_group("which proposals to keep", argument_default=argparse.SUPPRESS)
    group.add_argument(
        "--top-k",
        type=count_or_all,
        metavar="K",
        help=f"how many an image, after the filters, or 'all' (default: {top_k})",
    )
    group.add_argument("--objects", action="store_true", help="only whole, distinct objects")
    for name, (metavar, about) in _FILTER_HELP.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=float, metavar=metavar, help=about)


def add_method(parser: argparse.ArgumentParser) -> None:
    """Add --method, its weights and its own settings."""
    group = parser.add_argument_group("method", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("--method", choices=METHODS, help="default: fast; deep is better and slower")
    add(
        "--resolution",
        type=int,
        metavar="N",
        help="longest side to search at, 64 to 3072 (default: 512). Less is cheaper. For small "
        "things, take one at which they are 15 pixels wide or more",
    )
    add("--model", metavar="FILE", help="weights from `regionmill train` (default: shipped)")
    add("--backbone", metavar="DIR", help="deep: a copy of facebook/dinov2-small, for no download")
    add("--superpixels", choices=SUPERPIXELS, help="gls: which to search on (default: both)")
    add("--triplets", type=int, metavar="N", help="gls: cut settings to try; 0 is local search")
    add("--color-seeds", action=argparse.BooleanOptionalAction, help="multicue: on by default")
    add(
        "--orientation",
        choices=ORIENTATIONS,
        help="apply EXIF orientation or not (default: stored with annotations, else upright)",
    )


def add_labelled(parser: argparse.ArgumentParser) -> None:
    """Add the images and masks to train on, and the model to write."""
    add = parser.add_argument
    add("source", nargs="?", metavar="SOURCE", help="a VOC root, a COCO file or a folder")
    add("--out", required=True, metavar="MODEL", help="the .npz file to write, for --model")
    add("--truth", "--masks", metavar="PATH", help="the masks (default: SOURCE's own)")
    add("--split", metavar="S", help="of a VOC root: train, val, ...")
    add("--images", metavar="DIR", help="the images, if not in SOURCE or in place of it")
    add("--seed", type=int, default=0, help="default: 0")
    add("--quiet", action="store_true", help="show no progress")
    add_label_options(parser)


def labelled_examples(args: argparse.Namespace, split: str | None = None) -> "Labelled":
    """Open the images and masks that `add_labelled`'s flags name, or another `split` of them."""
    from regionmill.storage.truth import labelled

    if not (args.source or (args.images and args.truth)):
        raise RegionmillError("give a labelled SOURCE, or --images and --masks")
    if args.seed < 0:
        raise RegionmillError("--seed must be at least 0")
    source, images = (args.source, args.images) if args.source else (args.images, None)
    return labelled(
        source, args.truth, split=split or args.split, images=images, **_label_options(args)
    )


def add_also(parser: Any, about: str) -> None:
    parser.add_argument("--also", **SOURCE_AND_TRUTH, help=f"{about}; repeatable")


def more_examples(
    args: argparse.Namespace, pairs: list[list[str]], split: str | None = None
) -> list["Labelled"]:
    """Open each source, or source and truth, of a flag such as `--also`."""
    from regionmill.storage.truth import labelled

    if any(len(paths) > 2 for paths in pairs):
        raise RegionmillError("--also and --val take a source and at most one truth")
    return [labelled(*paths, split=split, **_label_options(args)) for paths in pairs]


def _label_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that say how to read labels, as keywords for `labelled`."""
    return {"keep_crowds": args.keep_crowds, "truth_orientation": args.truth_orientation}


def add_sampling(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a training that fits to a sample of the images."""
    add = parser.add_argument
    add("--most-images", type=int, default=200, metavar="N", help="to sample (default: 200)")


def sampling(args: argparse.Namespace) -> dict[str, Any]:
    """Those flags, checked, as keywords for `train`."""
    if args.most_images < 1:
        raise RegionmillError("--most-images must be at least 1")
    return {"most_images": args.most_images, "seed": args.seed}


def given(args: argparse.Namespace) -> dict[str, Any]:
    """The settings, and `model` and `backbone`, that the user typed."""
    names = {field.name for field in fields(Settings)} | {"model", "backbone"}
    return {name: value for name, value in vars(args).items() if name in names}
