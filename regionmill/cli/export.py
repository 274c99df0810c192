"""Write a store's proposals in a format that another tool reads.

  coco          one results file, for pycocotools' loadRes and COCOeval
  coco-dataset  a COCO data set, for most trainers; with --polygons, for CVAT and Label Studio
  yolo          a folder of images, objects' polygons and a data.yaml, for Ultralytics
  parquet       one table with a row per proposal, for pandas, DuckDB and Dask
  crops         a folder with each proposal's picture; with --tars, as WebDataset tars
  detectron2    a pickle of boxes, for Detectron2 and wetectron
  mmdet         a pickle of boxes, for MMDetection 3
  sa1b          a folder with a JSON file per image, as in SA-1B
  labelmap      a folder with a PNG per image that partitions it, for DetCon

For pseudo-labels, give --objects. yolo takes the objects by itself, unless you give --top-k:

  regionmill export photos.zarr labels.json --format coco-dataset --polygons --objects
  regionmill export photos.zarr dataset/ --format yolo

OUT.index.jsonl, or index.jsonl in a folder, says which key has which id.
"""

import argparse
import signal

from regionmill.cli import cluster, options
from regionmill.regions.exif import ORIENTATIONS

FORMATS = (
    *("coco", "coco-dataset", "yolo", "parquet", "crops"),
    *("detectron2", "mmdet", "sa1b", "labelmap"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE", help="a store that `regionmill run` wrote")
    add("out", metavar="OUT", help="the file or folder to write: a path or a URL")
    add(
        "--format",
        choices=FORMATS,
        help="default: parquet for *.parquet, crops for *.tar, else coco",
    )
    add("--truth", metavar="JSON", help="export this COCO file's images, under its ids")
    add(
        "--ids",
        choices=("store", "stem", "digits"),
        default="store",
        help="the store's ids (default), each file's stem, or the stem's digits as a number",
    )
    add("--orientation", choices=ORIENTATIONS, help="default: the frame of the format's consumers")
    add("--images", dest="root", metavar="DIR", help="where the images are, if they have moved")
    add("--partial", action="store_true", help="export the finished part of an unfinished store")
    add("--allow-stale", action="store_true", help="export even if images changed since the run")

    add = parser.add_argument_group("for one format").add_argument
    add("--polygons", action="store_true", help="coco-dataset: polygons in place of RLE")
    add("--rle", action="store_true", help="parquet: add a column with each mask's RLE")
    add(
        "--background",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="crops: keep what lies outside the mask (default), or make it transparent",
    )
    add("--tars", action="store_true", help="crops: WebDataset tars in place of single pictures")
    add("--regions", type=int, default=16, metavar="N", help="labelmap: at most N (default: 16)")
    options.add_filters(parser)
    cluster.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from regionmill.pipeline.export import export

    not_keywords = {"main", "quiet", *cluster.FLAGS}
    keywords = {name: value for name, value in vars(args).items() if name not in not_keywords}
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that we clear up
    try:
        with cluster.connected(args) as where:
            export(**keywords, **where)
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
