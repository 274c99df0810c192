"""Learn the vocabularies of gls, the order of its triplets, and its prior over regions.

regionmill train gls VOC2012 --split train --out gls.npz --vocabulary other-photos/
regionmill train gls photos/ --truth masks/ --out gls.npz
"""

import argparse

from regionmill.cli.options import add_labelled, add_sampling, labelled_examples, sampling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labelled(parser)
    add = parser.add_argument
    add("--vocabulary", metavar="SOURCE", help="unlabelled images for the words (default: SOURCE)")
    add_sampling(parser)


def main(args: argparse.Namespace) -> int:
    from regionmill.models import save_model
    from regionmill.storage.sources import open_source
    from regionmill.training.gls.train import train

    options = sampling(args)
    examples = labelled_examples(args)
    vocabulary = open_source(args.vocabulary) if args.vocabulary else examples.source
    model = train(examples, vocabulary, most_images=options["most_images"], seed=options["seed"])
    save_model(model, args.out)
    print(f"Wrote {args.out}. Use it with: --method gls --model {args.out}")
    return 0
