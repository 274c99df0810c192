"""A whole run on many entries, with a method that costs nothing and tiny images.

The scheduler and the workers' reading and writing share the client's process, so its memory and CPU
bound each of theirs. `--entries 1280000` is ImageNet's size, and takes some minutes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.common import table
from benchmarks.pipeline import peak_megabytes

CLASS_SIZE = 1280


class Cheap:
    """Stands in for the search: the same two halves for every image."""

    def __init__(self):
        from regionmill.settings import Settings

        self.settings, self.fingerprint, self.found = Settings(top_k=2), {"model": "cheap"}, None

    def decode(self, data):
        from regionmill.storage.images import load

        return load(data)

    def __call__(self, pixels, stage=None, size=None):
        if self.found is None:
            from regionmill.regions.labelmap import LabelMap
            from regionmill.regions.proposals import Proposals

            halves = LabelMap.stretched(np.array([[0, 1]]), (8, 8))
            self.found = Proposals(halves, np.array([[1], [2]], np.uint8), np.array([1, 0.5]))
        return self.found


def make_images(folder, entries):
    """Class folders that are links to one folder of 8x8 images, named as ImageNet's are."""
    (one := folder / "class").mkdir(parents=True)
    for index in range(CLASS_SIZE):
        Image.new("RGB", (8, 8)).save(one / f"n01440764_{index}.ppm")
    (folder / "images").mkdir()
    for index in range(-(-entries // CLASS_SIZE)):
        (folder / f"images/n{index:08}").symlink_to(one)


def client(folder):
    """Run, resume or update, as the command would, and print what this process measured."""
    from regionmill.pipeline.cluster import Cluster
    from regionmill.pipeline.plan import RunOptions
    from regionmill.pipeline.run import run_source
    from regionmill.storage.sources import open_source

    began = time.time()
    source = open_source(folder / "images")
    source = replace(source, stats=source.stat())
    listing = time.time() - began
    began_cpu = time.process_time()
    summary = run_source(
        Cheap(), source, str(folder / "s.zarr"), RunOptions(update=True), Cluster()
    )
    assert summary.done == len(source)
    measured = {
        "entries": len(source),
        "tried": summary.tried,
        "listing": listing,
        "seconds": summary.seconds,
        "cpu": time.process_time() - began_cpu,
        "megabytes": peak_megabytes(psutil.Process()),
    }
    print(json.dumps(measured))


def reader(folder):
    import regionmill
    import regionmill.regions.proposals  # imports are not part of the figure

    open_store = regionmill.open
    began = time.perf_counter()
    open_store(folder / "s.zarr")["n00000000/n01440764_999.ppm"].mask(0)
    print(json.dumps({"seconds": time.perf_counter() - began}))


def in_new_process(role, folder):
    command = [sys.executable, "-m", "benchmarks.scale", "--role", role, "--keep", folder]
    began = time.time()
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return result | {"began": began, "wall": time.time() - began}


def measure(folder, entries):
    make_images(folder, entries)
    run = in_new_process("client", folder)
    first_mark = min(path.stat().st_mtime for path in folder.glob("s.zarr/info/c.*"))
    resumed = in_new_process("client", folder)
    micros = 1e6 * run["cpu"] / run["entries"]
    return [
        f"{run['entries']:,} entries",
        f"{first_mark - run['began'] - run['listing']:.1f} s",
        f"{resumed['wall']:.1f} s ({resumed['listing']:.1f} s of it listing)",
        f"{run['megabytes']:.0f} MB",
        f"{sum(len(names) for _, _, names in os.walk(folder / 's.zarr')):,}",
        f"{in_new_process('reader', folder)['seconds']:.3f} s",
        f"{micros:.0f} µs",
        f"{run['wall']:.0f} s",
    ]


FIGURES = [
    "Entries",
    "From the command to the first finished shard, the listing aside",
    "Resuming the finished store",
    "Peak memory of the client",
    "Files in the store",
    "Opening the store and reading one image by name",
    "The command's CPU an image: set-up, reading and writing",
    "The whole run",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[128_000])
    parser.add_argument("--keep", type=Path, help="a new folder to leave the stores in")
    parser.add_argument("--role", choices=["client", "reader"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.role:
        return {"client": client, "reader": reader}[args.role](args.keep)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).absolute()
        columns = [measure(folder / str(entries), entries) for entries in args.entries]
    entries, *rows = zip(FIGURES, *columns, strict=True)
    table(["A run with a method that costs nothing", *entries[1:]], rows)


if __name__ == "__main__":
    main()
