"""Large JPEGs decoded at a fraction of their size: the time, the memory and the effect on ABO."""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import regionmill
from benchmarks.common import DATA, one_thread, table
from regionmill.methods import DEFAULT_RESOLUTION
from regionmill.storage import images
from regionmill.storage.truth import labelled
from regionmill.tasks.recipe import working_image, working_size

TOP_K = (10, 100, 1000)
PEAK_MEMORY = """
import sys, regionmill
regionmill.propose(sys.argv[1])
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)
"""


def jpeg(pixels, orientation=1, **options):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save(file, "JPEG", quality=90, exif=exif, **options)
    return file.getvalue()


def enlarged(pixels, side=4032):
    scale = side / max(pixels.shape[:2])
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)


def mosaic(photos, count):
    """12 megapixels of count x count photos. The more, the finer the detail and larger the file."""
    tiles = [cv2.resize(photo, (4032 // count, 3024 // count)) for photo in photos[: count**2]]
    return np.vstack([np.hstack(tiles[row * count :][:count]) for row in range(count)])


def in_full(data):
    return working_image(images.decode(data).pixels)


def reduced(data):
    picture = images.load(data, needed=partial(working_size, resolution=DEFAULT_RESOLUTION))
    return working_image(picture.pixels, DEFAULT_RESOLUTION, picture.size)


def milliseconds(function, data):
    times = []
    for _ in range(7):
        began = time.process_time()
        function(data)
        times.append(time.process_time() - began)
    return 1000 * np.median(times)


def speed(photos):
    for count in (2, 4, 8):
        for orientation, held in ((1, "landscape"), (6, "portrait, by EXIF")):
            data = jpeg(mosaic(photos, count), orientation)
            slow, fast = milliseconds(in_full, data), milliseconds(reduced, data)
            name = f"{len(data) / 1e6:.1f} MB, {held}"
            yield name, f"{slow:.0f} ms", f"{fast:.0f} ms", f"{slow / fast:.1f}x"


def best_overlaps(pixels, truth):
    """(objects, len(TOP_K)): each object's best mask IoU, at the size of `pixels`, with no void."""
    size = pixels.shape[1::-1]
    masks = regionmill.propose(pixels, top_k=max(TOP_K)).masks()
    masks = np.packbits(masks.reshape(len(masks), -1), axis=1)
    areas, rows = np.bitwise_count(masks).sum(1), []
    for mask in truth:
        mask = cv2.resize(mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
        shared = np.bitwise_count(masks & np.packbits(mask)).sum(1)
        overlaps = shared / (areas + mask.sum() - shared)
        rows.append([overlaps[:top_k].max() for top_k in TOP_K])
    return np.array(rows).reshape(-1, len(TOP_K))


def quality(count):
    examples, found = labelled(DATA / "voc", split="val"), {in_full: [], reduced: []}
    for index in range(min(count, len(examples))):
        _, pixels, objects = examples[index]
        data = jpeg(enlarged(pixels))
        for way, overlaps in found.items():
            overlaps.append(best_overlaps(way(data), objects.masks()))
    full, fraction = (np.vstack(overlaps) for overlaps in found.values())
    change = fraction - full
    yield "Decoded in full", *(f"{abo:.3f}" for abo in full.mean(0))
    yield "Reduced", *(f"{abo:.3f}" for abo in fraction.mean(0))
    errors = change.std(0) / np.sqrt(len(change))
    pairs = zip(change.mean(0), errors, strict=True)
    yield "Difference, with its standard error", *(f"{d:+.3f} ± {e:.3f}" for d, e in pairs)


def memory(photo):
    pixels = cv2.resize(photo, (15_200, 11_500))
    for name, options in (("Baseline", {}), ("Progressive", {"progressive": True})):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "large.jpg")
            path.write_bytes(jpeg(pixels, 6, **options))
            peak = subprocess.check_output(
                [sys.executable, "-W", "ignore", "-c", PEAK_MEMORY, path]
            )
        yield name, f"{int(peak)} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=161, help="of VOC val, for ABO")
    args = parser.parse_args()
    one_thread()
    photos = [images.as_pixels(path) for path in sorted((DATA / "imagenet").rglob("*.JPEG"))]
    table(["Decoding and shrinking 12 megapixels", "In full", "Reduced", "Speed-up"], speed(photos))
    heading = "Mask ABO of `fast`, VOC val enlarged to 4,032 pixels"
    table([heading, *(f"@{top_k:,}" for top_k in TOP_K)], quality(args.images))
    table(["A JPEG of 175 megapixels", "Peak memory of `propose`"], memory(photos[0]))


if __name__ == "__main__":
    main()
