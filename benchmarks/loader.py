"""The loader's speed on one core, in random order, and the memory of a loader worker.

The stores repeat one shard by hard links, so that all reads are from the page cache.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
from PIL import Image
from pycocotools import mask as coco_mask

from benchmarks.common import table
from benchmarks.repeated import SHARD, Repeated
from regionmill import ProposalDataset, ProposalStream, RandomResizedCrop, Resize

SIDE, MASKS = 224, 16
TURN = 250  # entries; the jobs take turns, so that a change in the machine's load hits them all


def milliseconds(jobs, order):
    """Each job's mean time. One with a step of s does every s-th turn."""
    totals, counts = dict.fromkeys(jobs, 0.0), dict.fromkeys(jobs, 0)
    for job, _ in jobs.values():
        job(0)
    for turn, start in enumerate(range(0, len(order), TURN)):
        for name, (job, step) in jobs.items():
            if turn % step == 0:
                began = time.process_time()
                for position in order[start : start + TURN]:
                    job(position)
                totals[name] += time.process_time() - began
                counts[name] += len(order[start : start + TURN])
    return {name: 1000 * totals[name] / counts[name] for name in jobs}


def speed(repeated, entries, step):
    store = repeated.store(entries)
    rles = [found[:MASKS].rles() for found in repeated.proposals]
    crop, whole = RandomResizedCrop(SIDE), Resize(SIDE)

    def photo(position):
        name = f"n{position // SHARD:08}/{position % SHARD:03}.JPEG"
        image = Image.open(f"{store.origin.root}/{name}")
        image.load()
        return image if image.mode == "RGB" else image.convert("RGB")

    def plain(view):
        """The sample without proposals, by Pillow alone, as torchvision's ImageFolder makes it."""

        def sample(position):
            image = photo(position)
            window = view(image.size[::-1])
            image = image if view is whole else image.crop(window.box)
            image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
            flip = Image.Transpose.FLIP_LEFT_RIGHT
            return np.array(image.transpose(flip) if window.flipped else image)

        return sample

    def own_crop(position):
        """The same with the loader's own resize, which leaves only what the proposals cost."""
        image = photo(position)
        return crop(image.size[::-1]).pixels(image, image.size[::-1])

    def masks(position):
        found = store[position][:MASKS]
        return whole(found.size).proposals(found).masks()

    def rle_masks(position):
        """With the RLEs already in memory, and no copy to reorder what `decode` gives."""
        columns = coco_mask.decode(rles[position % SHARD]).T
        return [cv2.resize(one, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST).T for one in columns]

    stream = iter(ProposalStream(store, MASKS, masks=True, view=crop))
    jobs = {
        "boxes": (lambda position: store[position][:100].boxes, 1),
        "jpeg": (photo, step),
        "resized": (ProposalDataset(store, MASKS, masks=True, view=whole).__getitem__, step),
        "plain resized": (plain(whole), step),
        "cropped": (ProposalDataset(store, MASKS, masks=True, view=crop).__getitem__, step),
        "plain cropped": (plain(crop), step),
        "own crop": (own_crop, step),
        "streamed": (lambda _position: next(stream, None), step),
        "masks": (masks, step),
        "rle": (rle_masks, step),
    }
    ms = milliseconds(jobs, np.random.default_rng(0).permutation(len(store)).tolist())

    def ratio(slower, faster):
        return f"{ms[slower] / ms[faster]:.2f}x ({ms[slower]:.2f} ms / {ms[faster]:.2f} ms)"

    sample = f"A sample with {MASKS} masks at {SIDE}x{SIDE}, over one without proposals"
    yield "Decoding the JPEG, over `store[i][:100].boxes`", ratio("jpeg", "boxes")
    yield f"{sample}: resized", ratio("resized", "plain resized")
    yield f"{sample}: random crop", ratio("cropped", "plain cropped")
    yield f"{sample}: random crop, streamed", ratio("streamed", "plain cropped")
    yield f"{sample}: random crop, both by our resize", ratio("cropped", "own crop")
    yield "Decoding and resizing RLE, over those masks alone", ratio("rle", "masks")


def own_megabytes(_samples):
    """In place of a batch: the memory that this worker does not share with its parent."""
    return psutil.Process().memory_full_info().uss / 1e6


def memory(repeated, entries, samples):
    from torch.utils.data import DataLoader

    store = repeated.store(entries)
    began = time.perf_counter()
    dataset = ProposalDataset(store, MASKS, masks=True, view=RandomResizedCrop(SIDE))
    yield f"Making the data set, {len(store):,} entries", f"{time.perf_counter() - began:.2f} s"
    order = np.random.default_rng(0).permutation(len(store))[:samples]
    options = {"num_workers": 1, "collate_fn": own_megabytes, "multiprocessing_context": "fork"}
    sizes = list(DataLoader(dataset, 16, sampler=order, **options))
    figure = f"Growth of a loader worker over {len(order):,} samples of those"
    yield figure, f"{max(sizes) - sizes[0]:.0f} MB, from {sizes[0]:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="fast")
    parser.add_argument("--photos", type=int, default=100, help="distinct images")
    parser.add_argument("--entries", type=int, default=2_000, help="of the store that is timed")
    parser.add_argument("--step", type=int, default=1, help="but for boxes, time 1 entry in STEP")
    parser.add_argument("--large", type=int, default=128_000, help="entries, for memory; 0 skips")
    parser.add_argument("--samples", type=int, default=2_000, help="read from the large store")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        repeated = Repeated(Path(folder), args.method, args.photos)
        table(("The loader, on one core", "Measured"), speed(repeated, args.entries, args.step))
        if args.large:
            rows = memory(repeated, args.large, args.samples)
            table(("The loader, on a large store", "Measured"), rows)


if __name__ == "__main__":
    main()
