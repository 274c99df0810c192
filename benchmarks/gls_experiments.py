"""The quality of `gls` on each data set, and with `--only paper` its paper's experiments."""

import argparse
from collections import defaultdict
from itertools import islice

import numpy as np

from benchmarks.common import DATA, table
from regionmill import propose
from regionmill.evaluation.recall import overlaps, score, tally
from regionmill.evaluation.tallies import REPORTED, Tally
from regionmill.models import load_model
from regionmill.progress import track
from regionmill.regions.bits import distinct, pack, unpack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage.truth import labelled
from regionmill.tasks.gls.features import describe, visual_words
from regionmill.tasks.gls.global_search import ROUND, rounds
from regionmill.tasks.gls.local_search import local_search, refine
from regionmill.tasks.gls.recipe import fh_superpixels, slic_superpixels
from regionmill.tasks.recipe import working_image
from regionmill.tasks.superpixels import intersect

DATA_SETS = {
    "VOC val": lambda: labelled(DATA / "voc", split="val"),
    "COCO val": lambda: labelled(DATA / "coco/annotations/instances_val.json"),
    "horses train": lambda: labelled(DATA / "horses/train/images", DATA / "horses/train/masks"),
    "horses test": lambda: labelled(DATA / "horses/test/images", DATA / "horses/test/masks"),
}
TRIPLETS = (0, 3, 6, 12, 15, 30)
RAW_TRIPLETS = (0, 3)  # these already give more regions than refined superpixels do with 15
PAPER = {"FH": (601, 0.488), "both": (1656, 0.546)}  # Table 2: regions, recall at 0.7
FIGURES = ["Regions", "ABO", "Recall 0.5", "Recall 0.7", "AR"]


def cells(total, budget="all"):
    regions = total.counts["proposals"] / total.counts["images"]
    figures = (f"{value:.3f}" for value in total.figures("mask", budget).values())
    return [f"{regions:,.0f}" if budget == "all" else f"top {budget:,}", *figures]


def examples(name, most):
    data = DATA_SETS[name]()
    return track(islice(data, most), name, min(len(data), most or len(data)))


def data_set_rows(most):
    for name in ("VOC val", "COCO val", "horses test"):
        total = score((propose(e.pixels, "gls", None), e.objects) for e in examples(name, most))
        for budget in REPORTED:
            yield [f"{name} ({total.counts['objects']} objects)", *cells(total, budget)]


def search(layer, model, counts):
    """Return the layer's regions, bool (m, nodes), with each number of triplets."""
    local = local_search(layer)
    triplets = model["triplets"][: max(counts)]
    found = [regions.members for regions in rounds(layer, local, triplets)]
    alone = unpack(local, len(layer.graph))
    return {count: np.vstack(found[: count // ROUND]) if count else alone for count in counts}


def variants(image, model):
    """Yield (name, triplets, labels, regions). One search serves every number of triplets."""
    words = visual_words(image, model)
    first, second = fh_superpixels(image), slic_superpixels(image)
    fh, slic = (refine(labels, describe(labels, words)) for labels in (first, second))
    on_fh, on_slic = search(fh, model, TRIPLETS), search(slic, model, TRIPLETS)
    pieces, in_fh, in_slic = intersect(fh.labels, slic.labels)
    for count in TRIPLETS:
        yield "FH", count, fh.labels, on_fh[count]
        yield "SLIC", count, slic.labels, on_slic[count]
        yield "both", count, pieces, np.vstack([on_fh[count][:, in_fh], on_slic[count][:, in_slic]])
    raw = refine(first, describe(first, words), similarity=np.inf, max_nodes=first.size)
    for count, regions in search(raw, model, RAW_TRIPLETS).items():
        yield "FH, not refined", count, raw.labels, regions


def paper_experiments(most):
    model = load_model("gls")
    totals, without_difficult = defaultdict(Tally), defaultdict(Tally)
    for key, pixels, objects in examples("VOC val", most):
        for name, count, labels, regions in variants(working_image(pixels), model):
            bits = pack(regions)
            bits = bits[distinct(bits)]
            label_map = LabelMap.stretched(labels, pixels.shape[:2])
            ious = overlaps(Proposals(label_map, bits, np.ones(len(bits))), objects)
            totals[name, count] += tally(key, objects, ious)
            if count == 15:
                without_difficult[name] += tally(key, objects, ious, skip_difficult=True)
    rows = [[name, count, *cells(totals[name, count])] for name, count in sorted(totals)]
    table(["Superpixels", "Triplets", *FIGURES], rows)
    table(
        ["15 triplets, no difficult objects", *FIGURES, "Paper's regions", "Paper's recall 0.7"],
        ([name, *cells(without_difficult[name]), *PAPER[name]] for name in PAPER),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, help="of each data set (default: all)")
    parser.add_argument("--only", choices=["data-sets", "paper"], default="data-sets")
    args = parser.parse_args()
    if args.only == "paper":
        paper_experiments(args.images)
    else:
        table(["`gls` on", *FIGURES], data_set_rows(args.images))


if __name__ == "__main__":
    main()
