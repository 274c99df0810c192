"""RLE against pycocotools, and the rate, size and peak memory of each export, on one core."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from benchmarks.common import table
from benchmarks.repeated import Repeated
from regionmill import Proposals
from regionmill.regions.labelmap import LabelMap
from regionmill.storage.exports import coco
from regionmill.storage.exports.formats import FORMATS

# In a process of its own, so that the peak memory is the export's. The first call loads kernels.
EXPORT = """
import sys, time, regionmill
warm_up, store, out, format = sys.argv[1:]
regionmill.export(warm_up, out + "/warm", format, top_k=1, workers=1, progress=False)
began = time.perf_counter()
regionmill.export(store, out + "/timed/out", format, workers=1, progress=False)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - began, int(peak.split()[1]) / 1000)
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
    return f"pycocotools over `rles()`, {name}", "10x or more", measured


def enlarged(proposals, size):
    label_map = LabelMap.stretched(proposals.label_map.cells, size)
    return Proposals(label_map, proposals.bits, proposals.scores)


def export_row(warm_up, store, out, format):
    command = [sys.executable, "-c", EXPORT, warm_up.url, store.url, str(out), format]
    seconds, megabytes = map(float, subprocess.check_output(command).split())
    size = sum(path.stat().st_size for path in out.glob("timed/**/*") if path.is_file())
    shutil.rmtree(out)
    rate, kilobytes = len(store) / seconds, size / len(store) / 1000
    return f"`{format}`", f"{len(store):,}", f"{rate:,.0f}", f"{kilobytes:,.0f}", f"{megabytes:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="fast")
    parser.add_argument("--photos", type=int, default=100, help="distinct images")
    parser.add_argument("--images", type=int, default=512, help="in each export")
    parser.add_argument("--many", type=int, default=5120, help="in a second `coco` export")
    parser.add_argument("--large", type=int, default=1000, help="proposals at 12 megapixels")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        repeated = Repeated(folder, args.method, args.photos)
        usual = repeated.proposals[: min(args.photos, 20)]
        large = [enlarged(usual[0][: args.large], (3000, 4000))]
        cases = {"ImageNet photos": usual, f"{len(large[0]):,} at 12 megapixels": large}
        table(("Figure", "Target", "Measured"), (rle_row(*case) for case in cases.items()))

        stores = {count: repeated.store(count) for count in {1, args.images, args.many}}
        jobs = [("coco", args.many), *((format, args.images) for format in FORMATS)]
        table(
            (
                "Export",
                "Images",
                "Images a second",
                "KB an image",
                "Peak memory, MB (target: flat)",
            ),
            (export_row(stores[1], stores[n], folder / "out", format) for format, n in jobs),
        )
        print(f"`{args.method}` on {args.photos} photos, repeated.", end=" ")
        print(f"`run --coco` estimates {coco.estimate(1, 1000) / 1000:,.0f} KB an image.")


if __name__ == "__main__":
    main()
