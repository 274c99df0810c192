"""RLE against pycocotools, polygons against masks, and each export's rate, size and memory."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from benchmarks.common import table
from benchmarks.repeated import Repeated
from regionmill import Proposals
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.polygons import joined_polygon, polygons

# In a process of its own, so that the peak memory is the export's. The first call loads kernels.
EXPORT = """
import json, sys, time, regionmill
warm_up, store, out, options = sys.argv[1:]
options = json.loads(options) | {"workers": 1, "progress": False}
regionmill.export(warm_up, out + "/warm", **options | {"top_k": 1})
began, cpu_began = time.perf_counter(), time.process_time()
regionmill.export(store, out + "/timed/out", **options)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - began, time.process_time() - cpu_began, int(peak.split()[1]) / 1000)
"""


def rasterised(proposals):
    """pycocotools' way at its best: each mask is made in column order, by one look-up."""
    columns = np.ascontiguousarray(proposals.label_map.pixels().T).astype(np.intp)
    members = proposals.members.view(np.uint8)
    return [coco_mask.encode(row.take(columns).T)["counts"].decode() for row in members]


def rle_row(name, images):
    images[0].rles()
    ours = theirs = 0.0
    for proposals in images:
        began = time.process_time()
        counts = [rle["counts"] for rle in proposals.rles()]
        between = time.process_time()
        assert counts == rasterised(proposals)
        ours, theirs = ours + between - began, theirs + time.process_time() - between
    each = 1000 / len(images)
    measured = f"{theirs / ours:.0f}x ({theirs * each:,.0f} ms / {ours * each:.1f} ms), identical"
    return f"pycocotools over `rles()`, {name}", measured


def enlarged(proposals, size):
    label_map = LabelMap.stretched(proposals.label_map.cells, size)
    return Proposals(label_map, proposals.bits, proposals.scores)


def polygon_rows(images):
    """The mean IoU of each kind of polygon with its mask, filled as its consumers fill it."""
    coco_ious, yolo_ious = [], []
    for proposals in images:
        found = proposals.filter(objects=True)
        for mask, bits, box in zip(found.masks(), found.bits, found.boxes, strict=True):
            pieces = [piece.ravel().tolist() for piece in polygons(found.label_map, bits, box)]
            filled = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(pieces, *mask.shape)))
            coco_ious.append((filled & mask).sum() / (filled | mask).sum())
            whole = joined_polygon(found.label_map, bits, box).astype(np.int32)
            filled = cv2.fillPoly(np.zeros(mask.shape, np.uint8), [whole], 1)
            yolo_ious.append((filled & mask).sum() / (filled | mask).sum())
    for name, ious in {"`--polygons`": coco_ious, "`yolo`": yolo_ious}.items():
        measured = f"{np.mean(ious):.3f} (least {min(ious):.3f}) on {len(ious)} objects"
        yield f"IoU of polygons with their masks, {name}", measured


def export_row(warm_up, store, out, options):
    command = [sys.executable, "-c", EXPORT, warm_up.url, store.url, str(out), json.dumps(options)]
    seconds, cpu_seconds, megabytes = map(float, subprocess.check_output(command).split())
    size = sum(path.stat().st_size for path in out.glob("timed/**/*") if path.is_file())
    shutil.rmtree(out)
    name = ", ".join(
        f"{value}" if key == "format" else f"{key}={value}" for key, value in options.items()
    )
    figures = len(store), len(store) / seconds, len(store) / cpu_seconds, size / len(store) / 1000
    return f"`{name}`", *(f"{figure:,.0f}" for figure in (*figures, megabytes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="fast")
    parser.add_argument("--photos", type=int, default=100, help="distinct images")
    parser.add_argument("--images", type=int, default=128, help="in each export")
    parser.add_argument("--many", type=int, default=512, help="in a second `coco` export")
    parser.add_argument("--boxes", type=int, default=25_600, help="in the exports of 100 boxes")
    parser.add_argument("--large", type=int, default=20, help="proposals at 12 megapixels")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "__array__ implementation")  # pycocotools' decoder
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        repeated = Repeated(folder, args.method, args.photos)
        usual = repeated.proposals[: min(args.photos, 10)]
        large = [enlarged(usual[0][: args.large], (3000, 4000))]
        cases = {"ImageNet photos": usual, f"{len(large[0]):,} at 12 megapixels": large}
        rows = [rle_row(*case) for case in cases.items()]
        rows += polygon_rows(repeated.proposals[: args.photos])
        table(("RLEs and polygons", "Measured"), rows)

        stores = {count: repeated.store(count) for count in {1, args.images, args.many, args.boxes}}
        jobs = [
            (args.many, {"format": "coco"}),
            *((args.images, {"format": name}) for name in ("coco", "coco-dataset", "sa1b")),
            (args.images, {"format": "labelmap"}),
            (args.images, {"format": "coco-dataset", "objects": True, "polygons": True}),
            *((args.images, {"format": name, "objects": True}) for name in ("yolo", "crops")),
            (args.images, {"format": "parquet", "top_k": 100, "rle": True}),
            *(
                (args.boxes, {"format": f, "top_k": 100})
                for f in ("parquet", "detectron2", "mmdet")
            ),
        ]
        rates = "Images a second", "Images a CPU second"
        table(
            ("Export, on one core", "Images", *rates, "KB an image", "Peak memory, MB"),
            (export_row(stores[1], stores[n], folder / "out", options) for n, options in jobs),
        )


if __name__ == "__main__":
    main()
