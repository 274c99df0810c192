"""Fit the detectors, the energy and the scorer of multicue to images and their masks.

regionmill train multicue --images photos/ --masks masks/ --out mine.npz
regionmill train multicue VOC2012 --split train --out mine.npz
"""

import argparse

from regionmill.cli.options import add_sampling, sampling
from regionmill.errors import RegionmillError

BSDS_IMAGES = 150


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="?", metavar="SOURCE", help="a VOC root, a COCO file or a folder")
    add(
        "--images", metavar="DIR", help="the images, in place of SOURCE or if it has them elsewhere"
    )
    add(
        "--masks", "--truth", metavar="DIR", help="PNGs named as the images (default: SOURCE's own)"
    )
    add("--split", metavar="S", help="of a VOC root: train, val, ...")
    add("--out", required=True, metavar="MODEL", help="the .npz file to write, for --model")
    add(
        "--bsds",
        metavar="DIR",
        help=f"fit the contour detector too, to the first {BSDS_IMAGES} images of this copy of "
        "BSDS500 (default: keep the shipped detector)",
    )
    add_sampling(parser)


def main(args: argparse.Namespace) -> int:
    from regionmill.models import save_model
    from regionmill.storage.bsds import read_bsds
    from regionmill.storage.truth import labelled
    from regionmill.tasks.multicue.energy import WEIGHTS
    from regionmill.training.multicue.train import train

    options = sampling(args)
    if not (args.source or (args.images and args.masks)):
        raise RegionmillError("give --images and --masks, or a labelled SOURCE")
    source, images = (args.source, args.images) if args.source else (args.images, None)
    examples = labelled(source, args.masks, split=args.split, images=images)
    partitions = read_bsds(args.bsds, slice(BSDS_IMAGES)) if args.bsds else []
    model = train(examples, partitions, **options)
    save_model(model, args.out)
    weights = zip(WEIGHTS, model["weights"], strict=True)
    print("Weights:", ", ".join(f"{name} {weight:.3f}" for name, weight in weights))
    print(f"Wrote {args.out}. Use it with: --method multicue --model {args.out}")
    return 0
