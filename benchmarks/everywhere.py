"""Every command, with its peak memory: for each method, kind of corpus and kind of source."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from benchmarks.common import DATA, imagenet_photos, table, tiled
from benchmarks.pipeline import linked
from benchmarks.sources import SOURCES, write_sources
from regionmill.cli.export import FORMATS
from regionmill.methods import METHODS

# A child's peak memory includes its parent's at the fork, so a small process starts each command.
LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if done.returncode:
    sys.exit(done.stderr)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"{time.perf_counter() - began:.1f} s, {peak / 1024:.0f} MB", end="")
"""
LOADER = """
import sys, regionmill as r
data = getattr(r, sys.argv[1])(sys.argv[2], top_k=16, masks=True, view=r.RandomResizedCrop(224))
samples = data if sys.argv[1] == "ProposalStream" else map(data.__getitem__, range(len(data)))
assert sum(1 for _ in samples)
"""
FIRST_IMAGE = "import sys, regionmill; regionmill.propose(*sys.argv[1:]).boxes"
BOX = """<annotation><object><name>x</name><bndbox>
<xmin>9</xmin><ymin>9</ymin><xmax>60</xmax><ymax>60</ymax>
</bndbox></object></annotation>"""
OF_OBJECTS = ("yolo", "crops")


def python(*arguments, env=None):
    """The wall time of Python with these arguments, and the peak memory of its largest process."""
    launch = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    return subprocess.check_output(launch, env=env, text=True)


def command(*arguments):
    return python("-m", "regionmill", *arguments)


def phone_photos(folder, count):
    """JPEGs of 12 megapixels, each with its own detail. Every other one is turned by EXIF."""
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in imagenet_photos()]
    folder.mkdir()
    for index in range(count):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if index % 2 else 1
        image = Image.fromarray(tiled(photos[3 * index :] + photos))
        image.save(folder / f"{index}.jpg", quality=90, exif=exif)
    return sorted(folder.iterdir())


def every_command(folder, photos, count, method="fast", *settings):
    """Take `count` images through every command. Returns each one's cost by its name."""
    images, store, truth = folder / "corpus/images", folder / "s.zarr", folder / "truth"
    images.parent.mkdir(parents=True)
    linked(images, photos, count)
    settings = "--method", method, *settings
    costs = {"`run`": command("run", images, store, *settings)}

    for image in sorted(images.iterdir())[::100]:
        image.with_stem(f"new-{image.stem}").symlink_to(image.resolve())
    costs["`run --update`, 1% added"] = command("run", images, store, "--update")
    other = folder / "other.zarr"
    command("run", linked(folder / "corpus/other", photos, 1), other, *settings)
    costs["`merge`"] = command("merge", store, other, folder / "merged.zarr")
    costs["`status --verify`"] = command("status", store, "--verify")

    truth.mkdir()
    for image in images.iterdir():
        (truth / f"{image.stem}.xml").write_text(BOX)
    labels = "--truth", truth, "--truth-orientation", "upright"
    costs["`evaluate`, boxes"] = command("evaluate", store, *labels)
    costs["`report`"] = command("report", store, *labels, "--out", folder / "report.html")

    for name in FORMATS:
        flags = ["--objects"] if name in OF_OBJECTS else ["--top-k", 100]
        if name in OF_OBJECTS and not METHODS[method].predicts_iou:
            flags = ["--top-k", 3]  # about as many
        cost = command("export", store, folder / name, "--format", name, *flags)
        costs[f"`export` {name}, {'objects' if name in OF_OBJECTS else 'top 100'}"] = cost
    for loader in ("ProposalDataset", "ProposalStream"):
        costs[f"An epoch of `{loader}`, 16 masks"] = python("-c", LOADER, loader, store)
    return costs


def side_by_side(title, columns):
    """Print a table of costs by column title, and then by row."""
    names = next(iter(columns.values()))
    table(
        [title, *columns], ([name, *(costs[name] for costs in columns.values())] for name in names)
    )


def by_method(scratch):
    photos = imagenet_photos()
    columns = {f"`{name}`": every_command(scratch / name, photos, 100, name) for name in METHODS}
    side_by_side("100 photos", columns)


def by_corpus(scratch):
    photos, large = imagenet_photos(), phone_photos(scratch / "phone", 8)
    fine = "fast", "--resolution", 3072, "--top-k", 10_000
    cheap = "fast", "--resolution", 256, "--top-k", 100
    columns = {
        "One photo": every_command(scratch / "one", photos, 1),
        "5,000 photos at 256": every_command(scratch / "many", photos, 5000, *cheap),
        "100 of 12 megapixels": every_command(scratch / "large", large, 100),
        "8 of those at 3,072, top 10,000": every_command(scratch / "fine", large, 8, *fine),
    }
    side_by_side("`fast`", columns)


def by_source(scratch):
    write_sources(scratch, [path.read_bytes() for path in imagenet_photos()], 500)

    def costs(source):
        store, crops = f"{source}.zarr", f"{source}-crops.tar"
        return {
            "`run --objects`": command("run", source, store, "--resolution", 256, "--objects"),
            "`run --update`, no change": command("run", source, store, "--update"),
            "`status --verify`": command("status", store, "--verify"),
            "`export` crops": command("export", store, crops),
            "An epoch of `ProposalDataset`": python("-c", LOADER, "ProposalDataset", store),
            "An epoch of `ProposalStream`": python("-c", LOADER, "ProposalStream", store),
        }

    columns = {name: costs(scratch / path) for name, path in SOURCES.items()}
    side_by_side("500 photos, `fast` at 256", columns)


def starts(scratch):
    images, masks = scratch / "horses", DATA / "horses/train/masks"
    images.mkdir()
    for horse in sorted((DATA / "horses/train/images").iterdir())[:20]:
        (images / horse.name).symlink_to(horse)

    def row(method):
        env = os.environ | {"NUMBA_CACHE_DIR": str(scratch / f"cache-{method}")}
        first_image = "-c", FIRST_IMAGE, imagenet_photos()[0], method
        compiling, later = (python(*first_image, env=env) for _ in range(2))
        effort = ("--effort", 0.01) if METHODS[method].package == "learned" else ()
        out = scratch / f"{method}.npz"
        train = command("train", method, images, "--truth", masks, *effort, "--out", out)
        return [f"`{method}`", compiling, later, train]

    header = ["Method", "First image, compiling", "First image later", "`train`, 20 images"]
    table(header, map(row, METHODS))


def main():
    parts = {"methods": by_method, "corpora": by_corpus, "sources": by_source, "starts": starts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:  # so that no figure includes a compilation
        every_command(Path(scratch), imagenet_photos(), 1)
        for method in METHODS:
            python("-c", FIRST_IMAGE, imagenet_photos()[0], method)
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
