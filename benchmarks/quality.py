"""Recall on several sets and at several resolutions, the truth of `predicted_iou`, and objects."""

import argparse
from functools import cache
from itertools import pairwise

import numpy as np

from benchmarks.common import DATA, abos, one_thread, table
from benchmarks.drawn import harbour
from regionmill import propose
from regionmill.evaluation.recall import score
from regionmill.regions.overlap import Patch, box_ious, mask_ious
from regionmill.storage.bsds import read_bsds
from regionmill.storage.truth import labelled

BINS = (0, 0.2, 0.4, 0.6, 0.8, 1)
SETS = {
    "voc": lambda: labelled(DATA / "voc", split="val"),
    "coco": lambda: labelled(DATA / "coco/annotations/instances_val.json"),
    "anything": lambda: labelled(DATA / "anything/annotations/regions_val.json"),
    "horses": lambda: labelled(DATA / "horses/test/images", DATA / "horses/test/masks"),
}
MODELS = {}  # by method, where --model names one


def search(pixels, method, **settings):
    return propose(pixels, method, model=MODELS.get(method), **settings)


@cache
def examples(name):
    return list(SETS[name]())


@cache
def results(method, name, resolution=512):
    """Each image's top 1,000 proposals, with its labelled objects."""
    return [(search(e.pixels, method, resolution=resolution), e.objects) for e in examples(name)]


def figures(method, name, resolution=512):
    return score(results(method, name, resolution)).as_dict()


def short(value):
    return f"{value:.3f}".lstrip("0")


def bsds_regions(method):
    """The first person's segments above 0.5% of the image, on the images kept for measuring."""
    best = []
    for _, pixels, (segments, *_) in read_bsds(DATA / "bsds", slice(150, None)):
        large = np.flatnonzero(np.bincount(segments.ravel()) > 0.005 * segments.size)
        ious = mask_ious(search(pixels, method), [Patch.of(segments == k) for k in large], None)
        best.append(np.column_stack([ious[:, :k].max(axis=1) for k in (10, 100, 1000)]))
    return " / ".join(map(short, np.concatenate(best).mean(axis=0)))


def recall_table(methods):
    def row(method):
        cells = [abos(figures(method, name)["mask"]) for name in SETS]
        return [f"`{method}`", *cells, bsds_regions(method)]

    columns = ["VOC val", "COCO val", "Any region", "Test horses", "BSDS regions"]
    table(["Mask ABO @10 / 100 / 1,000", *columns], map(row, methods))


def resolution_table(methods):
    def row(method, resolution):
        coco = figures(method, "coco", resolution)
        sizes = (short(group["mask"]["1000"]["ar"]) for group in coco["by_size"].values())
        recalls = " / ".join(short(coco["mask"][k]["ar"]) for k in ("10", "100", "1000"))
        return [f"`{method}`", f"{resolution:,}", abos(coco["mask"]), recalls, " / ".join(sizes)]

    header = ["COCO val", "Resolution", "Mask ABO @10 / 100 / 1,000", "Mask AR"]
    rows = (row(method, resolution) for method in methods for resolution in (256, 512, 1024))
    table([*header, "AR @1,000: small / medium / large"], rows)


def calibration_table(methods):
    """Over the top 100: each proposal's IoU with the labelled region that it fits best."""

    def row(method):
        found = [(proposals[:100], truth) for proposals, truth in results(method, "anything")]
        predicted = np.concatenate([proposals.predicted_iou for proposals, _ in found])
        true = np.concatenate([mask_ious(p, truth.patches).max(axis=0) for p, truth in found])
        bins = np.digitize(predicted, BINS[1:-1])
        cells = (
            f"{predicted[bins == k].mean():.2f}: {true[bins == k].mean():.2f}" if k in bins else ""
            for k in range(len(BINS) - 1)
        )
        left = np.mean([proposals.predicted_iou.max() >= 0.7 for proposals, _ in found])
        return [f"`{method}`", *cells, f"{left:.0%}"]

    ranges = [f"{low} to {high}" for low, high in pairwise(BINS)]
    table(["Mean predicted: true IoU", *ranges, "Photos with one above 0.7"], map(row, methods))


def count_nested(objects):
    """Count the objects of which nine tenths lie inside another."""
    members = objects.members * np.sqrt(objects.label_map.areas)
    shared = members @ members.T
    np.fill_diagonal(shared, 0)
    return int((shared.max(axis=1, initial=0) > 0.9 * objects.areas).sum())


def objects_table(methods):
    def row(method):
        found = [(p.filter(objects=True), truth) for p, truth in results(method, "coco")]
        detection = score(found).as_dict()["detection"]["mask"]
        nested = sum(count_nested(p) for p, _ in found) / sum(len(p) for p, _ in found)
        photos = sorted((DATA / "imagenet").rglob("*.JPEG"))
        counts = np.array([len(search(path, method, objects=True)) for path in photos])
        cells = (short(detection[name]) for name in ("precision", "recall", "f1", "ap50"))
        return [f"`{method}`", *cells, f"{nested:.0%}", f"{np.mean(counts > 0):.0%}", counts.mean()]

    header = ["Objects, COCO val", "Precision", "Recall", "F1", "AP50", "Inside another"]
    table([*header, "ImageNet photos with one", "Objects in each"], map(row, methods))


def mosaic(photos):
    """Lay 16 photos out in four rows of four, each in a grey cell of 500 pixels a side."""
    pixels, patches = np.full((2000, 2000, 3), 128, np.uint8), []
    void = np.zeros((2000, 2000), bool)
    for index, (_, photo, truth) in enumerate(photos):
        top, left = index // 4 * 500, index % 4 * 500
        cell = np.s_[top : top + photo.shape[0], left : left + photo.shape[1]]
        pixels[cell], void[cell] = photo, truth.void
        patches += [Patch(top + p.top, left + p.left, p.pixels) for p in truth.patches]
    return pixels, patches, void


def harbour_recall(method, resolution):
    best = []
    for pixels, boxes in map(harbour, range(2)):
        proposals = search(pixels, method, top_k=3000, resolution=resolution)
        best += box_ious(proposals.boxes, boxes).max(axis=1).tolist()
    return np.mean(np.array(best) >= 0.5)


def large_images_table(methods, mosaics=10):
    def row(method):
        together, alone = [], []
        for start in range(0, 16 * mosaics, 16):
            pixels, patches, void = mosaic(examples("voc")[start : start + 16])
            proposals = search(pixels, method, top_k=8000, resolution=2048)
            together += mask_ious(proposals, patches, void).max(axis=1).tolist()
        for proposals, truth in results(method, "voc")[: 16 * mosaics]:
            alone += mask_ious(proposals[:500], truth.patches, truth.void).max(axis=1).tolist()
        recalls = (short(harbour_recall(method, resolution)) for resolution in (512, 1536))
        return [f"`{method}`", short(np.mean(together)), short(np.mean(alone)), *recalls]

    header = ["Method", "Mosaics at 2,048, top 8,000: mask ABO", "Their photos alone, top 500"]
    table([*header, "Drawn harbours, top 3,000: box recall at 512", "at 1,536"], map(row, methods))


TABLES = {
    "recall": recall_table,
    "resolution": resolution_table,
    "calibration": calibration_table,
    "objects": objects_table,
    "large": large_images_table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["fast", "deep"])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--model", help="in place of the first method's shipped model")
    args = parser.parse_args()
    MODELS[args.methods[0]] = args.model
    one_thread()
    for name in args.tables:
        TABLES[name](args.methods)


if __name__ == "__main__":
    main()
