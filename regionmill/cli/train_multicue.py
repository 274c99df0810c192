"""Fit the detectors, the energy and the scorer of multicue to images and their masks.

regionmill train multicue photos/ --truth masks/ --out mine.npz
regionmill train multicue VOC2012 --split train --out mine.npz
"""

import argparse

from regionmill.cli.options import (
    add_also,
    add_labelled,
    add_sampling,
    labelled_examples,
    more_examples,
    sampling,
)

BSDS_IMAGES = 150


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labelled(parser)
    add_also(parser, "more labelled images, for the detectors and the scorer")
    contours = parser.add_mutually_exclusive_group().add_argument
    contours("--from-scratch", action="store_true", help="fit the contour detector too")
    contours("--bsds", metavar="DIR", help=f"fit it to the first {BSDS_IMAGES} images of BSDS500")
    add_sampling(parser)


def main(args: argparse.Namespace) -> int:
    from regionmill.models import save_model
    from regionmill.storage.bsds import read_bsds
    from regionmill.tasks.multicue.energy import TERMS
    from regionmill.training.multicue.train import train

    options = sampling(args)
    model = train(
        labelled_examples(args),
        also=more_examples(args, args.also),
        partitions=read_bsds(args.bsds, slice(BSDS_IMAGES)) if args.bsds else (),
        from_scratch=args.from_scratch,
        most_images=options["most_images"],
        seed=options["seed"],
    )
    save_model(model, args.out)
    weights = zip(TERMS, model["weights"], strict=True)
    print("Weights:", ", ".join(f"{name} {weight:.3f}" for name, weight in weights))
    print(f"Wrote {args.out}. Use it with: --method multicue --model {args.out}")
    return 0
