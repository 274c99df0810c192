"""Train the networks of fast or deep, from the shipped weights or from scratch.

regionmill train fast photos/ --truth masks/ --out mine.npz
regionmill train deep VOC2012 --split train --val-split val --out mine.npz

Needs PyTorch, from the `train` extra. Without --val or --val-split, a tenth of SOURCE is held out.
"""

import argparse
from importlib.util import find_spec
from typing import Any

from regionmill.cli.options import add_labelled, labelled_examples
from regionmill.errors import RegionmillError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labelled(parser)
    add = parser.add_argument
    paths: dict[str, Any] = {"nargs": "+", "metavar": ("SOURCE", "TRUTH")}
    add("--also", **paths, action="append", default=[], help="more labelled images; repeatable")
    add("--bsds", metavar="DIR", help="BSDS partitions, which teach regions that are no objects")
    add("--bsds-count", type=int, metavar="N", help="use only the first N of those")
    add("--val", **paths, help="labelled images to report recall on")
    add("--val-split", metavar="S", help="the VOC split to report recall on")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--from-scratch", action="store_true", help="instead of from the shipped weights")
    start("--start", metavar="MODEL", help="start from this model instead of the shipped one")
    add("--contours", metavar="MODEL", help="keep this fast model's contour network")
    add(
        "--effort", type=float, help="1 made the shipped models (default: 1 from scratch, else 0.1)"
    )
    add("--backbone", metavar="DIR", help="deep: a copy of facebook/dinov2-small, for no download")
    add("--seed", type=int, default=0, help="default: 0")
    add("--quiet", action="store_true", help="show no progress")


def main(args: argparse.Namespace) -> int:
    if not find_spec("torch"):
        raise RegionmillError(f'train {args.method} needs PyTorch: pip install ".[train]"')
    effort = args.effort if args.effort is not None else 1 if args.from_scratch else 0.1
    if not 0 < effort <= 100 or args.seed < 0:
        raise RegionmillError("--effort must be above 0 and at most 100, and --seed at least 0")
    if any(len(paths) > 2 for paths in (*args.also, args.val or ())):
        raise RegionmillError("--also and --val take a source and at most one truth")

    from regionmill.models import load_model, save_model
    from regionmill.storage.bsds import read_bsds
    from regionmill.storage.truth import labelled
    from regionmill.training.learned.lessons import Lesson, lessons_of
    from regionmill.training.learned.train import Plan, train
    from regionmill.training.learned.validation import held_out, recall_report

    examples = labelled_examples(args)
    if args.val:
        val = labelled(*args.val, split=args.val_split)
    elif args.val_split:
        val = labelled(args.source, args.truth, split=args.val_split, images=args.images)
    else:
        examples, val = held_out(examples, args.seed)
    start = None if args.from_scratch else load_model(args.method, args.start)
    contours = load_model("fast", args.contours) if args.contours else start
    lessons = lessons_of([examples, *(labelled(*paths) for paths in args.also)], args.seed)
    if args.bsds:
        lessons += map(Lesson.from_regions, read_bsds(args.bsds, slice(args.bsds_count)))
    model = train(lessons, Plan(args.method, start, contours, effort, args.seed, args.backbone))
    save_model(model, args.out)
    print(recall_report(args.method, args.out, args.backbone, val))
    print(f"Wrote {args.out}. Use it with: --method {args.method} --model {args.out}")
    return 0
