"""Train the networks of fast or deep, from the shipped model or from timm's backbone.

regionmill train fast photos/ --truth masks/ --out mine.npz
regionmill train fast photos/ --truth masks/ --also-val everyday.json --out mine.npz
regionmill train deep VOC2012 --split train --val-split val --out mine.npz

Needs PyTorch, from the `train` extra. Fine-tuning fast takes five to ten minutes of one core.
It ends with a table of what it gained and lost: on --val or --val-split, or else on a tenth of
SOURCE, which it holds out. Add --also-val with everyday photos to see what it forgot.
If it is interrupted, the same command goes on from the checkpoints in MODEL.checkpoints.
"""

import argparse
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from regionmill.cli.options import (
    SOURCE_AND_TRUTH,
    add_also,
    add_labelled,
    labelled_examples,
    more_examples,
)
from regionmill.errors import RegionmillError

if TYPE_CHECKING:  # they would slow --help
    from regionmill.storage.truth import Labelled
    from regionmill.training.learned.plan import Plan

FINE_TUNING_EFFORT, FINE_TUNING_KEEP = 0.1, 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labelled(parser)
    data = parser.add_argument_group("more data")
    add_also(data, "more labelled images")
    add = data.add_argument
    classes: dict[str, Any] = {"nargs": "+", "metavar": "CLASS", "default": []}
    add("--regions", **classes, help="classes that are regions but no objects, such as sky")
    add("--parts", **classes, help="classes that are parts of other masks")
    add("--bsds", metavar="DIR", help="BSDS partitions, which teach regions that are no objects")
    add("--bsds-count", type=int, metavar="N", help="use only the first N of those")
    add(
        "--val", **SOURCE_AND_TRUTH, help="report recall on these, and hold nothing out; repeatable"
    )
    add("--val-split", metavar="S", help="the VOC split to report recall on")
    add("--also-val", **SOURCE_AND_TRUTH, help="other images, to see what they lose; repeatable")

    group = parser.add_argument_group("where to start")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--from-scratch", action="store_true", help="from timm's backbone, not the shipped model"
    )
    either("--start", metavar="MODEL", help="from this model; deep can start from one of fast")
    add = group.add_argument
    add(
        "--image-weights", metavar="FILE", help="from scratch: a copy of the backbone, or a network"
    )
    add("--contours", metavar="MODEL", help="keep this model's image network as it is")
    add("--keep", type=float, help="0 to 1: how close to stay to the starting model (default: 0.5)")
    add("--backbone", metavar="DIR", help="deep: a copy of facebook/dinov2-small, for no download")

    add = parser.add_argument_group("how to run").add_argument
    add("--effort", type=float, help="scales every phase (default: 1 from scratch, else 0.1)")
    add("--image-steps", type=int, metavar="N", help="the image network's steps, whatever --effort")
    add(
        "--device", default="cpu", help="where PyTorch learns: cpu (the default), cuda, cuda:1, ..."
    )
    add("--workers", type=int, default=0, metavar="N", help="more processes, to prepare examples")


def main(args: argparse.Namespace) -> int:
    if not find_spec("torch"):
        raise RegionmillError(f"train {args.method} needs PyTorch: pip install 'regionmill[train]'")
    from regionmill.training.learned.run import Data, run_training

    plan = _plan(args)
    training, validation = _labelled_sets(args)
    data = Data(training, validation, args.regions, args.parts, args.bsds, args.bsds_count)
    for table in run_training(data, plan, args.out):
        print(table, end="\n\n")
    if plan.start is not None and len(validation) == 1:
        print("Other kinds of image may have lost recall: --also-val SOURCE [TRUTH] measures that.")
    print(f"Wrote {args.out}. Use it with: --method {args.method} --model {args.out}")
    return 0


def _plan(args: argparse.Namespace) -> "Plan":
    from regionmill.training.learned.plan import Plan, trainable_model

    if args.from_scratch and args.keep:
        raise RegionmillError("--keep needs a starting model, and --from-scratch has none")
    if args.image_weights and not args.from_scratch:
        raise RegionmillError("--image-weights goes with --from-scratch")
    effort, keep = (1, 0) if args.from_scratch else (FINE_TUNING_EFFORT, FINE_TUNING_KEEP)
    return Plan(
        method=args.method,
        start=None if args.from_scratch else trainable_model(args.method, args.start),
        keep=keep if args.keep is None else args.keep,
        contours=trainable_model("deep", args.contours) if args.contours else None,
        image_weights=args.image_weights,
        effort=effort if args.effort is None else args.effort,
        image_steps=args.image_steps,
        seed=args.seed,
        backbone=args.backbone,
        device=args.device,
        workers=args.workers,
    )


def _labelled_sets(args: argparse.Namespace) -> tuple[list["Labelled"], dict[str, "Labelled"]]:
    """Return the sets to train on, and those to validate on by name."""
    from regionmill.training.learned.validation import held_out

    examples = labelled_examples(args)
    if args.val:
        validation = _named_sets(args, args.val, args.val_split)
    elif args.val_split:
        validation = {args.val_split: labelled_examples(args, args.val_split)}
    else:
        examples, held = held_out(examples, args.seed)
        validation = {"Held out": held}
    validation |= _named_sets(args, args.also_val)
    return [examples, *more_examples(args, args.also)], validation


def _named_sets(
    args: argparse.Namespace, pairs: list[list[str]], split: str | None = None
) -> dict[str, "Labelled"]:
    names = [" ".join(paths) for paths in pairs]
    return dict(zip(names, more_examples(args, pairs, split), strict=True))
