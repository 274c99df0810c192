"""`propose` on images that nothing was tuned to, and at each resolution."""

import argparse
import time

import cv2
import numpy as np

from benchmarks.common import imagenet_photos, one_thread, table, tiled
from regionmill import propose
from regionmill.methods import METHODS
from regionmill.storage.images import as_pixels

RESOLUTIONS = (256, 512, 1024, 2048, 3072)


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


def resolution_row(method, large):
    def milliseconds(resolution):
        began = time.process_time()
        propose(large, method, resolution=resolution)
        return 1000 * (time.process_time() - began)

    def cell(resolution):
        if resolution > METHODS[method].max_resolution:
            return ""
        return f"{min(milliseconds(resolution) for _ in range(2)):,.0f}"  # the first may compile

    return [f"`{method}`", *map(cell, RESOLUTIONS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    args = parser.parse_args()
    one_thread()
    photos = [as_pixels(path, "stored") for path in imagenet_photos()]
    unusual = unusual_images(photos[:5])
    header = ["`propose`, ms", "Median photo", "Slowest photo", *unusual, "Worst"]
    table(header, (propose_row(method, photos, unusual) for method in args.methods))
    header = ["`propose`, ms, by resolution", *(f"{side:,}" for side in RESOLUTIONS)]
    table(header, (resolution_row(method, tiled(photos)) for method in args.methods))


if __name__ == "__main__":
    main()
