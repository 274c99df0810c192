"""Every method through every interface, with peak memory, on inputs that nothing was tuned to."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import DATA, one_thread, table
from benchmarks.pipeline import linked
from regionmill import propose
from regionmill.cli.export import FORMATS
from regionmill.methods import METHODS
from regionmill.storage.images import as_pixels

LOADER = """
import sys, regionmill as r
data = r.ProposalDataset(sys.argv[1], top_k=16, masks=True, view=r.RandomResizedCrop(224))
for index in range(len(data)):
    data[index]
"""
OF_OBJECTS = ("yolo", "crops")
RESOLUTIONS = (256, 512, 1024, 2048, 3072)
BOX = "<annotation><object><name>x</name><bndbox>{}</bndbox></object></annotation>".format(
    "<xmin>9</xmin><ymin>9</ymin><xmax>60</xmax><ymax>60</ymax>"
)


def unusual_images(photos):
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:512, :512]
    weave = (127 + 60 * np.sin(x * 1.1) + 60 * np.sin(y * 0.9)).astype(np.uint8)
    text = np.full((1080, 1920, 3), 255, np.uint8)
    for line in range(22, 1080, 22):
        words = "".join(rng.choice(list("etaoinshrdlu   "), 200))
        cv2.putText(text, words, (8, line), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (20, 20, 20))
    return {
        "thumbnails": [cv2.resize(one, (64, 48), interpolation=cv2.INTER_AREA) for one in photos],
        "12 megapixels": [cv2.resize(one, (4000, 3000)) for one in photos],
        "noise": [rng.integers(256, size=(*s, 3), dtype=np.uint8) for s in (x.shape, (3000, 4000))],
        "flat": [np.full((512, 512, 3), 128, np.uint8)],
        "fine texture": [np.dstack([weave] * 3), np.dstack([((x // 5 + y // 5) % 2 * 255)] * 3)],
        "text": [text, text[:400, :500]],
    }


def propose_row(method, photos, unusual):
    def milliseconds(image):
        began = time.process_time()
        assert len(propose(np.asarray(image, np.uint8), method).boxes)
        return 1000 * (time.process_time() - began)

    milliseconds(photos[0])
    usual = [milliseconds(photo) for photo in photos]
    slowest = [max(usual), *(max(map(milliseconds, images)) for images in unusual.values())]
    cells = (f"{value:.0f}" for value in (np.median(usual), *slowest))
    return [f"`{method}`", *cells, f"{max(slowest) / np.median(usual):.1f}x"]


def command(*arguments, program=("-m", "regionmill"), env=None):
    """A command's wall time, and the peak memory of its largest process."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *program, *map(str, arguments)], env=env, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def grown(images):
    """Add a hundredth more images to a folder of links."""
    for image in sorted(images.iterdir())[::100]:
        image.with_stem(f"new-{image.stem}").symlink_to(image.resolve())
    return images


def selection(format_name):
    return ["--objects"] if format_name in OF_OBJECTS else ["--top-k", 100]


def interface_column(scratch, method, paths, count):
    folder = scratch / f"{method}-{count}"
    images, store, truth = folder / "images", folder / "s.zarr", folder / "truth"
    truth.mkdir(parents=True)
    for image in linked(images, paths, count).iterdir():
        (truth / f"{image.stem}.xml").write_text(BOX)
    return {
        "`run`": command("run", images, store, "--method", method),
        "`run --update`, 1% added": command("run", grown(images), store, "--update"),
        "`merge`": command("merge", store, folder / "merged.zarr"),
        "`status --verify`": command("status", store, "--verify"),
        "`evaluate`, boxes": command("evaluate", store, "--truth", truth),
        **{
            f"`export` {name}, {'objects' if name in OF_OBJECTS else 'top 100'}": command(
                "export", store, folder / name, "--format", name, *selection(name)
            )
            for name in FORMATS
        },
        "An epoch of the loader, 16 masks": command(store, program=("-c", LOADER)),
        "`report`": command("report", store, "--truth", truth, "--out", folder / "report.html"),
    }


def start_row(scratch, method, path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(scratch / f"cache-{method}")}
    program = "-c", "import sys, regionmill; regionmill.propose(*sys.argv[1:]).boxes"
    first, later = (command(path, method, program=program, env=env) for _ in range(2))
    images, masks = scratch / f"horses-{method}", DATA / "horses/train/masks"
    images.mkdir()
    for horse in sorted((DATA / "horses/train/images").iterdir())[:20]:
        (images / horse.name).symlink_to(horse)
    effort = ("--effort", 0.01) if method in ("fast", "deep") else ()
    train = command(
        "train", method, images, "--truth", masks, *effort, "--out", scratch / f"{method}.npz"
    )
    return [f"`{method}`", first, later, train]


def tiled(photos):
    """64 photos as one of 12 megapixels, which has detail for every resolution."""
    tiles = [cv2.resize(photo, (500, 375)) for photo in photos[:64]]
    return np.vstack([np.hstack(tiles[start : start + 8]) for start in range(0, 64, 8)])


def resolution_row(method, large):
    propose(large, method, resolution=700)  # compile
    cells = []
    for resolution in RESOLUTIONS:
        began = time.process_time()
        propose(large, method, resolution=resolution)
        cells.append(f"{1000 * (time.process_time() - began):,.0f}")
    return [f"`{method}`", *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--counts", nargs="+", type=int, default=[1, 100, 2_000])
    parts = ["propose", "start", "commands"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    paths = sorted((DATA / "imagenet").rglob("*.JPEG"))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # Commands go first: a child's peak memory counts that of its parent at the fork.
        if "start" in args.parts:
            print(f"`regionmill --help`: {command('--help').partition(',')[0]}\n")
            header = ["Method", "First image, compiling", "First image later", "`train`, 20 images"]
            table(header, (start_row(scratch, method, paths[0]) for method in args.methods))
        for count in args.counts if "commands" in args.parts else ():
            columns = [interface_column(scratch, method, paths, count) for method in args.methods]
            rows = ([job, *(column[job] for column in columns)] for job in columns[0])
            table([f"{count:,} images", *(f"`{method}`" for method in args.methods)], rows)
    if "propose" in args.parts:
        one_thread()
        photos = [as_pixels(path, "stored") for path in paths]
        unusual = unusual_images(photos[:5])
        header = ["`propose`, ms", "Median photo", "Slowest photo", *unusual, "Worst"]
        table(header, (propose_row(method, photos, unusual) for method in args.methods))
        learned = [method for method in args.methods if METHODS[method].max_resolution >= 3072]
        header = ["`propose`, ms, by resolution", *(f"{side:,}" for side in RESOLUTIONS)]
        table(header, (resolution_row(method, tiled(photos)) for method in learned))


if __name__ == "__main__":
    main()
