"""The quality of `multicue` beside `gls`, and the experiments of its paper, with plots."""

import argparse
from collections import defaultdict
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from benchmarks.common import DATA, table
from regionmill import propose
from regionmill.evaluation.recall import Tally, score
from regionmill.models import load_model
from regionmill.proposer import finish
from regionmill.regions.overlap import mask_ious
from regionmill.settings import Settings
from regionmill.storage.truth import labelled
from regionmill.tasks.multicue.candidates import candidates
from regionmill.tasks.multicue.energy import WEIGHTS, parametric_cuts
from regionmill.tasks.multicue.layer import superpixels
from regionmill.tasks.multicue.recipe import observe
from regionmill.tasks.multicue.scorer import rank
from regionmill.tasks.multicue.seeds import colour_seeds
from regionmill.tasks.recipe import Model, directly, working_image
from regionmill.training.learned.lessons import Lesson
from regionmill.training.multicue.grouping import Observed, fit_energy

DATA_SETS = {
    "horses train": lambda: labelled(DATA / "horses/train/images", DATA / "horses/train/masks"),
    "horses test": lambda: labelled(DATA / "horses/test/images", DATA / "horses/test/masks"),
    "VOC val": lambda: labelled(DATA / "voc", split="val"),
}
CUES = {"appearance": ("colour", "texture"), "closure": ("gap",), "symmetry": ("symmetry",)}
METHODS = {
    "multicue": {"method": "multicue"},
    "multicue, no colour seeds": {"method": "multicue", "color_seeds": False},
    "gls": {"method": "gls"},
}
TARGETS = {"horses test": ".70 at 30, .76 at 100, above gls at both", "VOC val": "above gls at 30"}
PLOTTED, SHOWN = (1, 2, 3, 5, 10, 20, 30, 50, 100), (1, 10, 30, 100, "all")
FIGURES = [*(f"ABO @{budget}" for budget in SHOWN), "Regions"]


def examples(name, most):
    return tqdm(islice(DATA_SETS[name](), most), name, unit="image", disable=None)


def cells(total):
    regions = total.counts["proposals"] / total.counts["images"]
    return [*(f"{total.figures('mask', k)['abo']:.3f}" for k in SHOWN), f"{regions:,.0f}"]


def calibration(predicted, true):
    return [f"{x:.2f}" for x in (predicted.mean(), true.mean(), np.corrcoef(predicted, true)[0, 1])]


def plot(panels, path):
    """A panel for each title, and in it a curve of ABO against the budget for each tally."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (title, totals) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, total in totals.items():
            axes.semilogx(PLOTTED, [total.figures("mask", k)["abo"] for k in PLOTTED], label=name)
        axes.set(title=title, xlabel="proposals", ylabel="mask ABO")
        axes.set_xticks((1, 3, 10, 30, 100), (1, 3, 10, 30, 100))
        axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=90)


def compare_methods(most, folder):
    """The paper's Figure 5, and transfer to other classes."""
    panels, rows, pairs = {}, [], defaultdict(list)
    for data, target in TARGETS.items():
        totals = panels[data] = defaultdict(Tally)
        for _, pixels, objects in examples(data, most):
            for name, settings in METHODS.items():
                proposals = propose(pixels, top_k=None, **settings)
                totals[name] += score([(proposals, objects)])
                if name == "multicue":
                    ious = mask_ious(proposals[:30], objects.patches, objects.void).max(axis=0)
                    pairs[data] += zip(proposals.predicted_iou[:30], ious, strict=True)
        rows += [[data, n, *cells(t), target * (n == "multicue")] for n, t in totals.items()]
    table(["Images", "Method", *FIGURES, "Target"], rows)
    header = ["Top 30 of", "Mean predicted IoU", "Mean IoU", "Correlation"]
    table(header, ([data, *calibration(*np.transpose(both))] for data, both in pairs.items()))
    plot(panels, folder / "multicue-methods.png")


def compare_cues(most, folder):
    """The paper's Figure 4. The energy is fitted anew for each set of cues; the scorer is not."""
    shipped = load_model("multicue")
    seen = [Observed.of(Lesson.from_objects(e), shipped) for e in examples("horses train", most)]
    models = {}
    for names in (names for count in (1, 2, 3) for names in combinations(CUES, count)):
        weights = fit_energy(seen, [cue for name in names for cue in CUES[name]])
        models[" + ".join(names)] = Model("multicue", {**shipped.arrays, "weights": weights})
    table(["Cues", *WEIGHTS], ([n, *(f"{w:.3f}" for w in m["weights"])] for n, m in models.items()))

    panels = {title: defaultdict(Tally) for title in ("without colour seeds", "with colour seeds")}
    settings = Settings(method="multicue", top_k=None)
    for _, pixels, objects in examples("horses test", most):
        image = working_image(pixels)
        layer = superpixels(image)
        cues = observe(layer, shipped, directly)
        for totals, seeds in zip(panels.values(), (None, colour_seeds(image, layer)), strict=True):
            for name, model in models.items():
                pool = candidates(cues, parametric_cuts(cues, seeds, model))
                proposals = finish(rank(layer, cues, pool, model, None), pixels.shape, settings)
                totals[name] += score([(proposals, objects)])
    for title, totals in panels.items():
        table([f"Cues, {title}", *FIGURES], ([name, *cells(t)] for name, t in totals.items()))
    plot(panels, folder / "multicue-cues.png")


def main():
    parts = {"methods": compare_methods, "cues": compare_cues}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="default: both")
    parser.add_argument("--images", type=int, metavar="N", help="of each data set (default: all)")
    parser.add_argument("--plots", type=Path, default=Path("docs/img"), metavar="DIR")
    args = parser.parse_args()
    args.plots.mkdir(parents=True, exist_ok=True)
    for name in [args.only] if args.only else parts:
        parts[name](args.images, args.plots)


if __name__ == "__main__":
    main()
