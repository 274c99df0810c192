"""Propose regions for every image of a source, into a Zarr store.

Repeat the command to resume. It exits 0 once every image has its proposals or a recorded
error, unless too many failed.

Filters given here are permanent: the store holds only what passes them. To keep the choice open,
give them to `export` or a loader instead.

  regionmill run photos/ photos.zarr
  regionmill run photos/ photos.zarr --update
  regionmill run 'data/train-*.parquet' train.zarr --resolution 256 --top-k 30 --box-nms 0.7
  regionmill run VOC2012 voc.zarr --split val --truth VOC2012 --coco rle/
  regionmill run 's3://bucket/train-{000..999}.tar' s3://bucket/train.zarr --part 3/100
"""

import argparse
import logging
import re
import signal
import sys
from typing import Any

from regionmill.cli import cluster, options
from regionmill.cli.label_options import add_label_options
from regionmill.pipeline.cluster import MAX_CHILDREN, Cluster
from regionmill.pipeline.processes import head_start, rare_garbage_collection

_PASSED_ON = (
    "split",
    "images",
    "truth",
    "skip_difficult",
    "keep_crowds",
    "truth_orientation",
    "coco",
    "part",
    "update",
    "allow_removal",
    "retry_failed",
    "max_failed",
    "image_timeout",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    sources = "a folder, list of paths, VOC root, COCO file, or tar, zip or Parquet files"
    add("source", metavar="SOURCE", help=f"{sources}; put a pattern in quotes")
    add("store", metavar="STORE", help="the store to make, resume or update: a path or URL")
    add("--split", metavar="S", help="of a VOC root or of Parquet files: train, val, ...")
    add("--images", metavar="DIR", help="the images of a COCO file, VOC root or list, if elsewhere")
    add("--truth", metavar="PATH", help="print recall against this ground truth")
    add("--skip-difficult", action="store_true", help="leave VOC's difficult objects out of recall")
    add_label_options(parser)
    add("--coco", metavar="DIR", help="also write COCO RLE results, a file for each shard")
    add("--part", type=_part, default=(0, 1), metavar="I/N", help="every N-th shard, I from 0")

    add = parser.add_argument_group("a source that has changed").add_argument
    add("--update", action="store_true", help="search new and changed images, drop removed ones")
    add(
        "--allow-removal",
        action="store_true",
        help="let --update drop more than a tenth of a store of over 20 images",
    )
    options.add_method(parser)
    options.add_filters(parser, top_k="1000")

    add = parser.add_argument_group("failed images").add_argument
    add("--retry-failed", action="store_true", help="try all again (default: if the file changed)")
    add(
        "--max-failed",
        type=_count_or_share,
        metavar="N|P%",
        help="exit 1 if more images fail: 50, 0.05 or 5%% (default: the larger of 10 and 1%%)",
    )
    add(
        "--image-timeout",
        type=int,
        default=argparse.SUPPRESS,
        metavar="SECONDS",
        help="when an image counts as hung (default: 300)",
    )

    cluster.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)

    # This process keeps one core busy until it has a plan, and the others can start workers.
    is_local = not (args.scheduler or args.scheduler_file)
    spare_cores = min(Cluster(args.workers).cores, MAX_CHILDREN) - 1 if is_local else 0
    with head_start(spare_cores, "regionmill.pipeline.worker:load_libraries"):
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    with rare_garbage_collection():
        from regionmill.pipeline.run import run
        from regionmill.pipeline.summary import TooManyFailed

    chosen = {name: getattr(args, name) for name in _PASSED_ON if name in args}
    with cluster.connected(args) as where:
        try:
            print(run(args.source, args.store, **chosen, **options.given(args), **where))
        except TooManyFailed as error:
            print(error.summary, flush=True)
            print(f"regionmill: {error}", file=sys.stderr)
            return 1
    return 0


def _interrupt(*_: Any) -> None:
    """Stop in order. A second signal ends the process at once, and the workers with it."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    logging.disable()  # Dask would log each connection that breaks from here on
    raise KeyboardInterrupt


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"give I/N with I from 0 to N - 1, not {text!r}")
    return int(match[1]), int(match[2])


def _count_or_share(text: str) -> float:
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"\d*\.?\d+%?", text):
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if share <= 1:
            return share
    raise argparse.ArgumentTypeError(f"give a count, or a share such as 0.05 or 5%, not {text!r}")
