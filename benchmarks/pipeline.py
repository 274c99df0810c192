"""`regionmill run` on real photos: its start, its rate on two workers, its memory and its bytes."""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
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
method, resolution, *paths = sys.argv[1:]
regionmill.propose(paths[0], method, resolution=int(resolution))
began = time.perf_counter()
for path in paths:
    regionmill.propose(path, method, resolution=int(resolution))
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
    """The command's seconds, a worker's peak and samples of memory in MB, and the store.

    A worker is the process that searches. The command's own process reads and writes for it.
    """
    store = f"{folder}-{method}.zarr"
    command = [sys.executable, "-m", "regionmill", "run", folder, store, "--method", method, *flags]
    began, peak, samples = time.perf_counter(), 0.0, []
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    ended = threading.Event()

    def watch():
        nonlocal peak
        while not ended.wait(0.25):
            with suppress(psutil.Error, OSError, IndexError, ValueError):
                workers = psutil.Process(process.pid).children()
                peak = max(peak, *map(peak_megabytes, workers), 0.0)
                samples.append(max(worker.memory_info().rss for worker in workers) / 2**20)

    threading.Thread(target=watch).start()
    status = process.wait()
    seconds = time.perf_counter() - began
    ended.set()
    assert status == 0
    return seconds, peak, samples, store


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def plain_loop(method, resolution, photos):
    command = [sys.executable, "-c", PLAIN_LOOP, method, str(resolution), *photos]
    return float(subprocess.check_output(command, env=os.environ | ONE_THREAD))


def share_of_plain_loop(folder, photos, method, count, resolution):
    """Two workers' rate over twice a plain loop's, in words, and what `run` returns."""
    before = plain_loop(method, resolution, photos[:count])
    flags = "--workers=2", f"--resolution={resolution}"
    measured = run(linked(folder, photos, count), method, *flags)
    plain = (before + plain_loop(method, resolution, photos[:count])) / 2  # a machine's pace drifts
    rate = count / measured[0]
    return f"{rate / (2 / plain):.0%} ({rate:.1f} images/s)", measured


def figures(scratch, photos, method, count, imagenet):
    plain_loop(method, 512, photos[:1])  # so that no figure includes a compilation
    seconds, *_ = run(linked(scratch / "ten", photos, 10), method)
    yield "`run` on ten images", f"{seconds:.1f} s"

    share, (*_, samples, store) = share_of_plain_loop(scratch / "many", photos, method, count, 512)
    yield f"Two workers on {count:,} images, start included, of twice a plain loop", share
    share, _ = share_of_plain_loop(scratch / "small", photos, method, count, 256)
    yield "The same at resolution 256", share
    early, late = (np.median(part) for part in np.array_split(samples, 4)[1::2])
    yield "A worker's memory in the second quarter, and the last", f"{early:.0f}, {late:.0f} MB"
    size = sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file()) / count
    yield "Store, top 1,000", f"{size / 1000:.1f} KB an image"
    each = sum(regionmill.open(store).stage_seconds().values())
    yield "Work lost to a kill: the largest shard", f"{each * METHODS[method].max_shard_size:.0f} s"
    hours = IMAGENET * each / 3600
    costs = f"{hours:.0f}", f"{hours / 64 * 60:.0f} min", f"{IMAGENET * size / 1e9:.0f} GB"
    imagenet.append((f"`{method}`", *costs))

    large = scratch / "large.jpg"
    Image.open(photos[0]).convert("RGB").resize((6000, 4000)).save(large, quality=95)
    _, peak, *_ = run(linked(scratch / "large", [large], 6), method, "--workers=1")
    yield "Peak memory of a worker, 24-megapixel photos", f"{peak:.0f} MB"

    highest = METHODS[method].max_resolution
    flags = "--workers=1", f"--resolution={highest}", "--top-k=10000"
    _, peak, _, store = run(linked(scratch / "fine", [large], 2), method, *flags)
    each = sum(regionmill.open(store).stage_seconds().values())
    shard = each * METHODS[method].shard_size_at(highest)
    figure = f"The same at resolution {highest:,}, top 10,000, and its largest shard"
    yield figure, f"{peak:.0f} MB, {shard:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["fast"])
    parser.add_argument("--images", type=int, default=1000, help="data/imagenet, repeated")
    args = parser.parse_args()
    photos, imagenet = sorted((DATA / "imagenet").rglob("*.JPEG")), []
    for method in args.methods:
        with tempfile.TemporaryDirectory() as scratch:
            rows = figures(Path(scratch), photos, method, args.images, imagenet)
            table(["`regionmill run`", f"`{method}`"], rows)
    table(["ImageNet-1k, extrapolated", "Core-hours", "On 64 cores", "Store"], imagenet)


if __name__ == "__main__":
    main()
