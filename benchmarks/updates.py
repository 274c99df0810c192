"""Noticing, `--update` and `merge` at ImageNet's size, with a method that costs nothing.

All images are equal, so the first store is made by copying one shard. Its rows are tiny, which
makes the list of images as large a share of the bytes and of the time as it can be.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import regionmill
from benchmarks.common import table
from benchmarks.scale import Cheap, in_new_process, make_images
from regionmill.pipeline.worker import ImageSearch
from regionmill.storage.sources import FileStats, Source, open_source
from regionmill.storage.store import writer
from regionmill.storage.store.changes import compare
from regionmill.storage.store.records import DATA_ARRAYS

ADDED, REPLACED, REMOVED = 1000, 100, 100
UPDATES = 50


def make_store(url, source):
    cheap = Cheap()
    manifest = writer.first_manifest(source, cheap.settings, cheap.fingerprint)
    writer.write_first_list(url, manifest, source, writer.WantedIds())
    store = regionmill.open(url)
    compare(store, source).remember_stats()
    row = ImageSearch(cheap, manifest)(source.read(0)).row
    last = store.shard_count - 1
    for shard in (0, last):
        store.shards.write(shard, [row] * len(store.positions(shard)))
    for shard in range(1, last):
        for name in (*DATA_ARRAYS, "info"):
            shutil.copyfile(store.shards.file(name, 0), store.shards.file(name, shard))
    return store


def change_images(folder, rng):
    """Add images, and replace and remove others that are picked at random."""
    classes = sorted((folder / "images").iterdir())
    names = os.listdir(folder / "class")
    for number in range(REPLACED + REMOVED):
        path = rng.choice(classes) / rng.choice(names)
        if path.parent.is_symlink():  # give this class files of its own
            path.parent.unlink()
            path.parent.mkdir()
            for name in names:
                os.link(folder / "class" / name, path.parent / name)
        path.unlink(missing_ok=True)
        if number < REPLACED:
            Image.new("RGB", (8, 8), "red").save(path)
    (new := folder / "images/added").mkdir()
    for name in names[:ADDED]:
        os.link(folder / "class" / name, new / name)


def update_many_times(store, times, rng):
    """Leave a store as so many updates would, without their files and searches.

    Rows are only appended, so one large update gives the same layout as many small ones.
    """
    keys = list(store.keys) + [f"later/{number}.ppm" for number in range(times * ADDED)]
    picked = rng.sample(range(len(store)), times * (REPLACED + REMOVED))
    removed = {keys[position] for position in picked[: times * REMOVED]}
    listed = Source.numbered(store.origin, [key for key in keys if key not in removed])
    stats = FileStats.of([None] * len(listed))
    nothing, changed = np.zeros((2, len(store)), bool)
    changed[picked[times * REMOVED :]] = True
    comparison = compare(store, replace(listed, stats=stats))
    writer.update_list(replace(comparison, changed=changed, missing=nothing), writer.WantedIds())
    updated, row = regionmill.open(store.url), store.shards.rows(0)[0]
    for shard in range(store.shard_count - 1, updated.shard_count):
        updated.shards.write(shard, [row] * len(updated.manifest.rows(shard)))
    return updated


def files_of(url):
    return {path: path.stat() for path in Path(url).rglob("*") if path.is_file()}


def read_seconds(store, rng):
    keys = [store.keys[rng.randrange(len(store))] for _ in range(300)]
    began = time.process_time()
    for key in keys:
        store[key].mask(0)
        store[rng.randrange(len(store))].mask(0)
    return time.process_time() - began


def timed(action, *args):
    os.sync()
    began = time.perf_counter()
    action(*args)
    return time.perf_counter() - began


def merging(folder, source):
    half = len(source) // 2
    urls = [str(folder / name) for name in ("a.zarr", "b.zarr")]
    for url, part in zip(urls, (source[:half], source[half:]), strict=True):
        make_store(url, part)

    def copy():
        for url in urls:
            shutil.copytree(url, f"{url}-copy")

    copying = timed(copy)
    began = time.perf_counter()
    os.sync()
    synced = copying + time.perf_counter() - began
    command = [sys.executable, "-m", "regionmill", "merge", *urls, folder / "merged.zarr"]
    seconds = timed(subprocess.check_output, command)
    ratios = f"{seconds / copying:.1f}x a copy, {seconds / synced:.1f}x a copy synced to disk"
    for url in (*urls, *(f"{url}-copy" for url in urls), folder / "merged.zarr"):
        shutil.rmtree(url)
    return f"{seconds:.1f} s: {ratios}"


def figures(folder, entries):
    rng = random.Random(0)
    make_images(folder, entries)
    # All entries are these few files, and a file's first hard link counts as a touch. Made only
    # in `change_images`, it would have the update read every entry.
    shutil.copytree(folder / "class", folder / "links", copy_function=os.link)
    source = open_source(folder / "images")
    source = replace(source, stats=source.stat())
    yield "`merge` of two halves", merging(folder, source)

    url = str(folder / "s.zarr")
    make_store(url, source)
    fresh = regionmill.open(shutil.copytree(url, folder / "fresh.zarr", copy_function=os.link))
    run = in_new_process("client", folder)
    assert run["tried"] == 0
    costs = f"{run['seconds']:.1f} s, {run['megabytes']:.0f} MB (listing: {run['listing']:.1f} s)"
    yield "Finding that nothing has changed, the listing aside", costs

    change_images(folder, rng)
    before, run = files_of(url), in_new_process("client", folder)
    written = sum(s.st_size for path, s in files_of(url).items() if is_new(s, before.get(path)))
    share = written / sum(stat.st_size for stat in before.values())
    what = f"{ADDED:,} added, {REPLACED} replaced and {REMOVED} removed"
    yield f"`--update` for {what}", f"{run['seconds']:.1f} s, {share:.1%} of the bytes written"

    updated = update_many_times(regionmill.open(url), UPDATES - 1, rng)
    rounds = [(read_seconds(updated, rng), read_seconds(fresh, rng)) for _ in range(7)]
    after, before = np.median(rounds, axis=0)
    yield f"Random reads after the changes of {UPDATES} such updates", f"{after / before:.2f}x"


def is_new(now, before):
    return before is None or now.st_mtime_ns != before.st_mtime_ns


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_280_000)
    entries = parser.parse_args().entries
    with tempfile.TemporaryDirectory() as scratch:
        table(["A store that changes", f"{entries:,} entries"], figures(Path(scratch), entries))


if __name__ == "__main__":
    main()
