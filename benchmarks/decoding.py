"""Large JPEGs decoded at a fraction of their size: the time, the memory and the effect on ABO."""

import argparse
import io
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import regionmill
from benchmarks.common import DATA, one_thread, table
from regionmill.evaluation.recall import overlaps
from regionmill.regions.labelmap import pixel_centres
from regionmill.storage import images
from regionmill.storage.truth import labelled

TOP_K = (10, 100, 1000)
# Prints the CPU seconds of reading, decoding and shrinking each file that it is given.
TIMER = """
import sys, time, cv2, regionmill.proposer
from regionmill.storage import images
from regionmill.tasks import recipe
cv2.setNumThreads(1)
for path in map(str.strip, sys.stdin):
    began = time.process_time()
    {}
    print(time.process_time() - began, flush=True)
"""
IN_FULL = "recipe.working_image(images.as_pixels(path))"
REDUCED = (
    "pixels, _, size = images.load(path, needed=recipe.working_size); "
    "recipe.working_image(pixels, size=size)"
)
PEAK_MEMORY = """
import sys, regionmill
regionmill.propose(sys.argv[1])
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)
"""
AT_THE_LIMIT = {
    "Baseline, turned by EXIF": ("RGB", {"orientation": 6}),
    "Baseline CMYK": ("CMYK", {}),
    "Progressive 4:2:0, turned by EXIF": ("RGB", {"progressive": True, "orientation": 6}),
    "Progressive 4:4:4": ("RGB", {"progressive": True, "subsampling": 0}),
}


def jpeg(picture, orientation=1, **options):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    picture.save(file, "JPEG", quality=90, exif=exif, **options)
    return file.getvalue()


def enlarged(pixels, side=4032):
    scale = side / max(pixels.shape[:2])
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return Image.fromarray(pixels)


def mosaic(photos, count):
    """12 megapixels of count x count photos. The more, the finer the detail and larger the file."""
    tiles = [cv2.resize(photo, (4032 // count, 3024 // count)) for photo in photos[: count**2]]
    rows = [np.hstack(tiles[row * count :][:count]) for row in range(count)]
    return Image.fromarray(np.vstack(rows))


def timer(stack, checkout, statement):
    """Return a function that times `statement` on a file, in a process with that checkout."""
    program = f"import sys; sys.path.insert(0, {str(checkout)!r})" + TIMER.format(statement)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen([sys.executable, "-c", program], **pipes))

    def milliseconds(path):
        print(path, file=process.stdin, flush=True)
        return 1000 * float(process.stdout.readline())

    return milliseconds


def speed(photos, path, release):
    """The two take turns, so that a change in the machine's load hits them alike."""
    here = Path(regionmill.__file__).parents[1]
    with ExitStack() as stack:
        in_full, reduced = timer(stack, release or here, IN_FULL), timer(stack, here, REDUCED)
        for count in (2, 4, 8):
            for orientation, held in ((1, "landscape"), (6, "portrait, by EXIF")):
                size = path.write_bytes(jpeg(mosaic(photos, count), orientation))
                slow, fast = np.median([(in_full(path), reduced(path)) for _ in range(15)], axis=0)
                name = f"{size / 1e6:.1f} MB, {held}"
                yield name, f"{slow:.0f} ms", f"{fast:.0f} ms", f"{slow / fast:.1f}x"


def best_overlaps(image, objects, size):
    """(objects, len(TOP_K)): each object's best mask IoU, at the `size` of its labels."""
    proposals = regionmill.propose(image, top_k=max(TOP_K))
    rows, cols = map(partial(pixel_centres, 0), proposals.size, size)
    ious = overlaps(proposals.resampled(rows, cols), objects)["mask"]
    return np.column_stack([ious[:, :top_k].max(axis=1) for top_k in TOP_K])


def quality(count):
    examples, full, reduced = labelled(DATA / "voc", split="val"), [], []
    for index in range(min(count, len(examples))):
        _, pixels, objects = examples[index]
        data = jpeg(enlarged(pixels))
        full.append(best_overlaps(images.as_pixels(data), objects, pixels.shape[:2]))
        reduced.append(best_overlaps(data, objects, pixels.shape[:2]))
    full, reduced = np.vstack(full), np.vstack(reduced)
    yield "Decoded in full", *(f"{abo:.3f}" for abo in full.mean(0))
    yield "Reduced", *(f"{abo:.3f}" for abo in reduced.mean(0))
    change = reduced - full
    pairs = zip(change.mean(0), change.std(0) / np.sqrt(len(change)), strict=True)
    yield "Difference, with its standard error", *(f"{d:+.3f} ± {e:.3f}" for d, e in pairs)


def memory(photos, path):
    tile = np.asarray(mosaic(photos, 4))
    picture = Image.fromarray(np.tile(tile, (4, 4, 1))[:11_500, :15_200])
    for name, (mode, options) in AT_THE_LIMIT.items():
        size = path.write_bytes(jpeg(picture.convert(mode), **options))
        peak = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path])
        yield name, f"{size / 1e6:.0f} MB", f"{int(peak)} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=161, help="of VOC val, for ABO")
    parser.add_argument("--release", help="a checkout of an earlier release, to decode in full")
    args = parser.parse_args()
    one_thread()
    photos = [images.as_pixels(path) for path in sorted((DATA / "imagenet").rglob("*.JPEG"))]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "photo.jpg")
        baseline = "Earlier release, in full" if args.release else "In full"
        header = ["Decoding and shrinking 12 megapixels", baseline, "Reduced", "Speed-up"]
        table(header, speed(photos, path, args.release))
        heading = "Mask ABO of `fast`, VOC val enlarged to 4,032 pixels"
        table([heading, *(f"@{top_k:,}" for top_k in TOP_K)], quality(args.images))
        header = ["A JPEG of 175 megapixels", "File", "Peak memory of `propose`"]
        table(header, memory(photos, path))


if __name__ == "__main__":
    main()
