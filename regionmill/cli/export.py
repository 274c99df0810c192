"""Write a store's proposals in a format that another tool reads.

  coco          one results file, for pycocotools' loadRes and COCOeval
  coco-dataset  a whole COCO data set with one category, for CutLER, FiftyOne and most trainers
  detectron2    a pickle of boxes, for Detectron2 and wetectron
  mmdet         a pickle of boxes, for MMDetection 3
  sa1b          a folder with a JSON file per image, as in SA-1B
  labelmap      a folder with a PNG per image that partitions it, for DetCon

OUT.index.jsonl, or index.jsonl in a folder, says which key has which id.
"""

import argparse
import signal

from regionmill.cli import options
from regionmill.regions.exif import ORIENTATIONS

FORMATS = ("coco", "coco-dataset", "detectron2", "mmdet", "sa1b", "labelmap")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE", help="a store that `regionmill run` wrote")
    add("out", metavar="OUT", help="the file or folder to write: a path or a URL")
    add("--format", choices=FORMATS, default="coco", help="default: coco")
    add("--truth", metavar="JSON", help="export this COCO file's images, under its ids")
    add(
        "--ids",
        choices=("store", "stem", "digits"),
        default="store",
        help="the store's ids (default), each file's stem, or the stem's digits as a number",
    )
    add("--orientation", choices=ORIENTATIONS, help="default: the frame of the format's consumers")
    add("--regions", type=int, default=16, metavar="N", help="labelmap: at most N (default: 16)")
    add("--partial", action="store_true", help="export the finished part of an unfinished store")
    add("--workers", type=int, metavar="N", help="processes (default: every core, for a long job)")
    options.add_filters(parser)


def main(args: argparse.Namespace) -> int:
    from regionmill.pipeline.export import export

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that we clear up
    try:
        export(**{name: value for name, value in vars(args).items() if name != "main"})
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
