"""Propose regions for every image of a source, into a Zarr store.

Repeat the command to resume. It exits 0 once every image has its proposals or a recorded
error, unless too many failed.

  regionmill run photos/ photos.zarr
  regionmill run VOC2012 voc.zarr --split val --truth VOC2012 --coco rle/
  regionmill run 's3://bucket/train-{000..999}.tar' s3://bucket/train.zarr --part 3/100
"""

import argparse
import logging
import re
import signal
import sys
from contextlib import ExitStack
from typing import Any

from regionmill.cli import options
from regionmill.errors import RegionmillError

_PASSED_ON = ("split", "images", "truth", "skip_difficult", "coco", "workers", "part", "max_failed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder, list of paths, VOC root, COCO file, or tars")
    add("store", metavar="STORE", help="the store to make or resume: a path or URL")
    add("--split", metavar="S", help="of a VOC root: train, val, ...")
    add("--images", metavar="DIR", help="the images of a COCO file, VOC root or list, if elsewhere")
    add("--truth", metavar="PATH", help="print recall against this ground truth")
    add("--skip-difficult", action="store_true", help="leave VOC's difficult objects out of recall")
    add("--coco", metavar="DIR", help="also write COCO RLE results, a file for each shard")
    options.add_method(parser)
    options.add_filters(parser, top_k="1000")

    add = parser.add_argument_group("failed images").add_argument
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

    group = parser.add_argument_group("where to run")
    add = group.add_mutually_exclusive_group().add_argument
    add("--workers", type=int, metavar="N", help="local processes (default: every usable core)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tls://head:8786")
    add("--scheduler-file", metavar="FILE", help="the file in which a scheduler put its address")
    add = group.add_argument
    add("--part", type=_part, default=(0, 1), metavar="I/N", help="every N-th shard, I from 0")
    add("--tls-ca-file", metavar="FILE", help="the cluster's certificate authority")
    add("--tls-cert", metavar="FILE", help="this client's certificate")
    add("--tls-key", metavar="FILE", help="its private key, unless the certificate holds it")


def main(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    from regionmill.pipeline.old_cluster import connect
    from regionmill.pipeline.run import run
    from regionmill.pipeline.summary import TooManyFailed

    # What Dask logs here is a lost worker, which the run repairs, or a fault that it reports.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    chosen = {name: getattr(args, name) for name in (*_PASSED_ON, "image_timeout") if name in args}
    tls = {"ca_file": args.tls_ca_file, "cert": args.tls_cert, "key": args.tls_key}
    with ExitStack() as stack:
        if args.scheduler or args.scheduler_file:
            client = connect(args.scheduler, args.scheduler_file, **tls)
            chosen["client"] = stack.enter_context(client)
        elif any(tls.values()):
            raise RegionmillError("the --tls flags need --scheduler; a local cluster has its own")
        chosen |= options.given(args)
        try:
            print(run(args.source, args.store, progress="quiet" not in args, **chosen))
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
