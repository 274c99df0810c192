"""Time `evaluate` on one core against pycocotools' `iou` on the same proposals."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from pycocotools import mask as mask_api

import regionmill
from benchmarks.common import DATA, table
from regionmill.storage.exports import coco
from regionmill.storage.truth import labelled


def fastest(action, repeats):
    """Processor seconds, after a first call that loads the kernels."""
    times = []
    for _ in range(repeats + 1):
        started = time.process_time()
        action()
        times.append(time.process_time() - started)
    return min(times[1:])


def encoded(masks):
    return [mask_api.encode(np.asfortranarray(mask).view(np.uint8)) for mask in masks]


def rows(folder, args):
    voc, split = DATA / "voc", folder / "split.txt"
    stems = (voc / "ImageSets/Segmentation/val.txt").read_text().split()[: args.images]
    split.write_text("\n".join(stems))
    regionmill.run(voc, folder / "out.zarr", split=str(split), method=args.method, progress=False)
    store = regionmill.open(folder / "out.zarr")
    results = [coco.results(proposals, index, 1) for index, proposals in enumerate(store)]
    coco.write_results(str(folder / "results.json"), results)
    truth = [encoded(example.objects.masks()) for example in labelled(voc, split=str(split))]
    in_memory = [proposals for proposals in store if proposals.bits is not None]

    def ours(name):
        return lambda: regionmill.evaluate(folder / name, voc, split=str(split), workers=1)

    def theirs(make_rles, count):
        for proposals, objects in zip(in_memory[:count], truth, strict=False):
            mask_api.iou(make_rles(proposals), objects, [False] * len(objects))

    def by_pixels(proposals):
        return encoded(proposals.mask(index) for index in range(len(proposals)))

    count, few = len(store), min(len(store), 10)
    own = fastest(ours("out.zarr"), args.repeats) / count
    mean = np.mean([len(proposals) for proposals in in_memory])
    yield f"`evaluate`, {mean:,.0f} proposals an image, reading included", "", f"{own * 1e3:.2f} ms"
    for title, target, make_rles, images in (
        ("pycocotools, making the RLEs from pixels", "5x", by_pixels, few),
        ("pycocotools, making the RLEs with `Proposals.rles`", "5x", lambda p: p.rles(), count),
    ):
        seconds = fastest(lambda m=make_rles, n=images: theirs(m, n), 1) / images
        yield title, target, f"{seconds * 1e3:.1f} ms: {seconds / own:.1f}x"
    seconds = fastest(ours("results.json"), 1) / count
    yield "`evaluate` of the same proposals as a results file", "", f"{seconds * 1e3:.1f} ms"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=161, help="of VOC val")
    parser.add_argument("--method", default="gls")
    parser.add_argument("--repeats", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        table(("Time per image", "Target", "Measured"), rows(Path(scratch), parser.parse_args()))
