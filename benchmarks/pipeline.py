"""`regionmill run` on real photos: its start, its rate on two workers, its memory and its bytes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import regionmill
from benchmarks.common import DATA, table
from regionmill.methods import METHODS

IMAGENET = 1_281_167
PLAIN_LOOP = """
import sys, time, regionmill
method, *paths = sys.argv[1:]
regionmill.propose(paths[0], method)
began = time.perf_counter()
for path in paths:
    regionmill.propose(path, method)
print((time.perf_counter() - began) / len(paths))
"""
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


def linked(folder, photos, count):
    folder.mkdir()
    for index in range(count):
        (folder / f"{index:06}.jpg").symlink_to(photos[index % len(photos)])
    return folder


def run(folder, method, *flags):
    """The command's seconds, and each worker's peak and samples of memory in MB, with its child."""
    store = f"{folder}-{method}.zarr"
    command = [sys.executable, "-m", "regionmill", "run", folder, store, "--method", method, *flags]
    began, peaks, samples = time.perf_counter(), defaultdict(float), []
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            now = 0.0
            for worker in process.children():
                family = [worker, *worker.children()]
                peaks[worker.pid] = max(peaks[worker.pid], sum(map(peak_megabytes, family)))
                now = max(now, sum(each.memory_info().rss for each in family) / 2**20)
            samples.append(now)
        with suppress(psutil.TimeoutExpired):
            assert process.wait(0.25) == 0
    return time.perf_counter() - began, max(peaks.values()), samples, store


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def plain_loop(method, photos):
    command = [sys.executable, "-c", PLAIN_LOOP, method, *photos]
    return float(subprocess.check_output(command, env=os.environ | ONE_THREAD))


def figures(scratch, photos, method, count, imagenet):
    before = plain_loop(method, photos[:count])
    seconds, *_ = run(linked(scratch / "ten", photos, 10), method)
    yield "`run` on ten images", "5 s with `fast`", f"{seconds:.1f} s"

    seconds, _, samples, store = run(linked(scratch / "many", photos, count), method, "--workers=2")
    plain = (before + plain_loop(method, photos[:count])) / 2  # a machine's pace drifts
    share = f"{count / seconds / (2 / plain):.0%} ({count / seconds:.1f} images/s)"
    target = "90%" if count >= 20_000 else "85%"
    yield f"Two workers on {count:,} images, start included, of twice a plain loop", target, share
    early, late = (np.median(part) for part in np.array_split(samples, 4)[1::2])
    yield (
        "A worker's memory in the second quarter, and the last",
        "flat",
        f"{early:.0f}, {late:.0f} MB",
    )
    size = sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file()) / count
    yield "Store, top 1,000", "60 KB an image", f"{size / 1000:.1f} KB"
    each = sum(regionmill.open(store).stage_seconds().values())
    yield (
        "Work lost to a kill: the largest shard",
        "60 s",
        f"{each * METHODS[method].max_shard_size:.0f} s",
    )
    hours = IMAGENET * each / 3600
    costs = f"{hours:.0f}", f"{hours / 64 * 60:.0f} min", f"{IMAGENET * size / 1e9:.0f} GB"
    imagenet.append((f"`{method}`", *costs))

    large = scratch / "large.jpg"
    Image.open(photos[0]).convert("RGB").resize((6000, 4000)).save(large, quality=95)
    _, peak, *_ = run(linked(scratch / "large", [large], 6), method, "--workers=1")
    yield "Peak memory of a worker, 24-megapixel photos", "1 GB", f"{peak:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["fast"])
    parser.add_argument("--images", type=int, default=1000, help="data/imagenet, repeated")
    args = parser.parse_args()
    photos, imagenet = sorted((DATA / "imagenet").rglob("*.JPEG")), []
    for method in args.methods:
        with tempfile.TemporaryDirectory() as scratch:
            rows = figures(Path(scratch), photos, method, args.images, imagenet)
            table([f"`{method}`", "Target", "Measured"], rows)
    table(["ImageNet-1k, extrapolated", "Core-hours", "On 64 cores", "Store"], imagenet)


if __name__ == "__main__":
    main()
