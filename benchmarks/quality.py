"""Mask recall beyond VOC (COCO by size, horses, BSDS regions), and how true `predicted_iou` is."""

import argparse
from itertools import pairwise

import numpy as np

from benchmarks.common import DATA, abos, one_thread, table
from regionmill import propose
from regionmill.evaluation.recall import overlaps, score
from regionmill.regions.overlap import Patch, mask_ious
from regionmill.storage.bsds import read_bsds
from regionmill.storage.truth import labelled

BINS = (0, 0.2, 0.4, 0.6, 0.8, 1)


def figures(method, examples):
    return score((propose(pixels, method), objects) for _, pixels, objects in examples).as_dict()


def bsds_regions(method):
    """The first person's segments above 0.5% of the image, on the images kept for measuring."""
    best = []
    for _, pixels, (segments, *_) in read_bsds(DATA / "bsds", slice(150, None)):
        large = np.flatnonzero(np.bincount(segments.ravel()) > 0.005 * segments.size)
        ious = mask_ious(propose(pixels, method), [Patch.of(segments == k) for k in large], None)
        best.append(np.column_stack([ious[:, :k].max(axis=1) for k in (10, 100, 1000)]))
    means = np.concatenate(best).mean(axis=0)
    return abos({k: {"abo": abo} for k, abo in zip(("10", "100", "1000"), means, strict=True)})


def recall_row(method):
    coco = figures(method, labelled(DATA / "coco/annotations/instances_val.json"))
    horses = figures(method, labelled(DATA / "horses/test/images", DATA / "horses/test/masks"))
    sizes = (abos(group["mask"]) for group in coco["by_size"].values())
    return [f"`{method}`", abos(coco["mask"]), *sizes, abos(horses["mask"]), bsds_regions(method)]


def calibration_row(method):
    """Over the top 100 on VOC val: each proposal's IoU with the object that it fits best."""
    pairs = []
    for _, pixels, objects in labelled(DATA / "voc", split="val"):
        proposals = propose(pixels, method, top_k=100)
        pairs.append([proposals.predicted_iou, overlaps(proposals, objects)["mask"].max(axis=0)])
    predicted, true = np.concatenate(pairs, axis=1)
    bins = np.digitize(predicted, BINS[1:-1])
    cells = (
        f"{predicted[bins == k].mean():.2f}: {true[bins == k].mean():.2f}" if k in bins else "none"
        for k in range(len(BINS) - 1)
    )
    error, correlation = np.abs(predicted - true).mean(), np.corrcoef(predicted, true)[0, 1]
    return [f"`{method}`", *cells, f"{error:.2f}", f"{correlation:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["fast", "deep", "gls"])
    methods = parser.parse_args().methods
    one_thread()
    columns = ["COCO val", "small", "medium", "large", "Test horses", "BSDS regions"]
    table(["Mask ABO @10 / 100 / 1,000", *columns], map(recall_row, methods))
    ranges = [f"{low} to {high}" for low, high in pairwise(BINS)]
    rows = (calibration_row(method) for method in methods if method != "gls")
    table(["Mean predicted: true IoU", *ranges, "Mean error", "Correlation"], rows)


if __name__ == "__main__":
    main()
