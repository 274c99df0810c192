"""The quality of `multicue` beside other methods, and with `--only` its paper's experiments."""

import argparse
import tempfile
from collections import defaultdict
from functools import cache
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import KDTree

from benchmarks.common import table
from benchmarks.gls_experiments import examples
from regionmill import propose
from regionmill.evaluation.recall import score
from regionmill.evaluation.tallies import Tally
from regionmill.models import load_model
from regionmill.proposer import finish
from regionmill.regions.overlap import mask_ious
from regionmill.settings import Settings
from regionmill.tasks.multicue.appearance import appearance
from regionmill.tasks.multicue.contours import contours
from regionmill.tasks.multicue.discs import discs
from regionmill.tasks.multicue.energy import EDGE_TERMS, TERMS
from regionmill.tasks.multicue.layer import superpixels
from regionmill.tasks.multicue.scorer import rank
from regionmill.tasks.multicue.symmetry import symmetric_parts
from regionmill.tasks.recipe import Model
from regionmill.training.logistic import fit_logistic
from regionmill.training.multicue.detectors import medial_axis
from regionmill.training.multicue.grouping import Observed, cue_rows, fit_energy, unseeded_abo
from regionmill.training.multicue.views import View

CUES = {
    "appearance": ("colour", "texture", "rim"),
    "closure": ("gap",),
    "symmetry": ("symmetry", "parts"),
}
METHODS = {
    "multicue": {"method": "multicue"},
    "multicue, no colour seeds": {"method": "multicue", "color_seeds": False},
    "gls": {"method": "gls"},
    "greedy merging": {"method": "gls", "triplets": 0},  # stands in for selective search's regions
}
PLOTTED, SHOWN = (1, 2, 3, 5, 10, 20, 30, 50, 100), (1, 10, 30, 100, "all")
FIGURES = [*(f"ABO @{budget}" for budget in SHOWN), "Regions"]
MODEL = load_model("multicue")
TOLERANCE = 0.01  # of the image's diagonal, between a part's axis and the skeleton
THRESHOLDS = (0.5, 0.6, 0.7, 0.8)  # of a part's score


@cache
def observed(name, most):
    return [Observed.of(View.of(example), MODEL) for example in examples(name, most)]


def changed(**arrays):
    return Model("multicue", {**MODEL.arrays, **arrays})


def decimals(values, places=3):
    return [f"{value:.{places}f}" for value in values]


def cells(total):
    regions = total.counts["proposals"] / total.counts["images"]
    abos = [total.figures("mask", budget)["abo"] for budget in SHOWN]
    return [*decimals(abos), f"{regions:,.0f}"]


def calibration(predicted, true):
    return decimals([predicted.mean(), true.mean(), np.corrcoef(predicted, true)[0, 1]], 2)


def plot(panels, path):
    """Draw a panel for each title, with a curve of ABO against the budget for each tally."""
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
    """The paper's Figure 5."""
    panels, rows, pairs = {}, [], defaultdict(list)
    for data in ("horses test", "VOC val"):
        totals = panels[data] = defaultdict(Tally)
        for _, pixels, objects in examples(data, most):
            for name, settings in METHODS.items():
                proposals = propose(pixels, top_k=None, **settings)
                totals[name] += score([(proposals, objects)])
                if name == "multicue":
                    ious = mask_ious(proposals[:30], objects.patches, objects.void).max(axis=0)
                    pairs[data] += zip(proposals.predicted_iou[:30], ious, strict=True)
        for name, total in totals.items():
            rows.append([data, name, *cells(total), f"{total.figures('box', 1000)['abo']:.3f}"])
    table(["Images", "Method", *FIGURES, "Box ABO @1,000"], rows)
    header = ["Top 30 of", "Mean predicted IoU", "Mean IoU", "Correlation"]
    table(header, ([data, *calibration(*np.transpose(both))] for data, both in pairs.items()))
    plot(panels, folder / "multicue-methods.png")


def compare_cues(most, folder):
    """The paper's Figure 4. The energy is fitted anew for each set of cues; the scorer is not."""
    models = {}
    for names in [*combinations(CUES, 1), *combinations(CUES, 2), tuple(CUES)]:
        used = ["seed"]
        for name in names:
            used += CUES[name]
        weights = fit_energy(observed("horses train", most), used)
        models[" + ".join(names)] = changed(weights=weights)
    table(["Cues", *TERMS], ([name, *decimals(model["weights"])] for name, model in models.items()))

    panels = {title: defaultdict(Tally) for title in ("without colour seeds", "with colour seeds")}
    settings = Settings(method="multicue", top_k=None)
    for example, one in zip(
        examples("horses test", most), observed("horses test", most), strict=True
    ):
        layer = superpixels(View.of(example).image)
        for totals, seeded in zip(panels.values(), (False, True), strict=True):
            for name, model in models.items():
                ranked = rank(layer, one.cues, one.pool(model, seeded), model, None)
                proposals = finish(ranked, example.pixels.shape[:2], settings)
                totals[name] += score([(proposals, example.objects)])
    for title, totals in panels.items():
        table([f"Cues, {title}", *FIGURES], ([name, *cells(t)] for name, t in totals.items()))
    plot(panels, folder / "multicue-cues.png")


def without_part_colours(train):
    """Return the shipped model, with the parts' term calibrated without its last feature."""
    rows = [cue_rows(one)["parts"] for one in train]
    features, targets = map(np.concatenate, zip(*rows, strict=True))
    importance = targets / targets.mean() + (1 - targets) / (1 - targets.mean())
    rng = np.random.default_rng(0)
    output, _ = fit_logistic(features[:, :-1], targets, rng, importance=importance)
    return changed(parts_output=output)


def compare_energies(most, _folder):
    """Other forms of the energy and of its training, by the ABO of all unseeded regions."""
    both = observed("horses train", most), observed("horses test", most)

    def row(name, model=MODEL, used=TERMS, lambda_=None, **calibration):
        train, test = ([one.recalibrated(model, **calibration) for one in part] for part in both)
        weights = fit_energy(train, [term for term in used if term != "seed"], lambda_)
        return [name, *decimals([unseeded_abo(train, weights), unseeded_abo(test, weights)])]

    def rows():
        yield row("as shipped: latent lambda, power 12")
        yield row("lambda fixed at 0.01", lambda_=0.01)
        for power in (1, 4, 24):
            yield row(f"power {power}", sharpness=power)
        yield row("without the parts' colours", without_part_colours(both[0]))
        yield row("edge terms only, as in the paper", used=EDGE_TERMS)
        yield row("edge terms only, without symmetry", used=EDGE_TERMS[:3])

    table(["Energy", "Training horses", "Test horses"], rows())


def part_axes(image, model):
    """Return for each scale the rows x0, y0, x1, y1, score of the links in its parts."""
    layer = superpixels(image)
    scales = discs(layer, appearance(layer), contours(layer, model))
    return [parts.axes for parts in symmetric_parts(scales, model)]


def skeleton_matches(view, axes):
    """Yield at each threshold the numerator and denominator of precision, and then of recall."""
    skeleton = np.argwhere(medial_axis(view.instances)[0])[:, ::-1] + 0.5
    reach = TOLERANCE * np.hypot(*view.segments.shape)
    for threshold in THRESHOLDS:
        lines = np.zeros(view.segments.shape, np.uint8)
        for x0, y0, x1, y1 in axes[axes[:, 4] >= threshold, :4].astype(int).tolist():
            cv2.line(lines, (x0, y0), (x1, y1), 1)
        found = np.argwhere(lines)[:, ::-1] + 0.5
        right = (KDTree(skeleton).query(found)[0] <= reach).sum()
        recalled = (KDTree(found).query(skeleton)[0] <= reach).sum()
        yield right, len(found), recalled, len(skeleton)


def drawn(view, scales, size=(300, 220)):
    """Draw the better parts' axes: redder for a higher score, and thicker when coarser."""
    picture = cv2.resize(view.image, size, interpolation=cv2.INTER_AREA)
    zoom = np.tile(np.divide(size, view.image.shape[1::-1]), 2)
    for scale, axes in enumerate(scales):
        for *ends, value in axes[axes[:, 4] >= THRESHOLDS[2]]:
            x0, y0, x1, y1 = (ends * zoom).astype(int).tolist()
            colour = 255, int(850 * (1 - value)), 0
            cv2.line(picture, (x0, y0), (x1, y1), colour, 3 - scale // 3, cv2.LINE_AA)
    return picture


def measure_parts(most, _folder):
    """The part detector against the skeletons of held-out masks, and its parts on 20 pictures."""
    rows, pictures = [], []
    for data in ("horses test", "VOC val"):
        counts = np.zeros((len(THRESHOLDS), 4))
        for index, view in enumerate(map(View.of, examples(data, most))):
            scales = part_axes(view.image, MODEL)
            counts += list(skeleton_matches(view, np.vstack(scales)))
            if index < 10:
                pictures.append(drawn(view, scales))
        for threshold, (right, found, recalled, wanted) in zip(THRESHOLDS, counts, strict=True):
            precision, recall = right / found, recalled / wanted
            f1 = 2 * precision * recall / (precision + recall)
            rows.append([data, threshold, *decimals([precision, recall, f1], 2)])
    table(["Images", "Least score", "Precision", "Recall", "F1"], rows)
    sheet = Image.new("RGB", (5 * 300, 4 * 220))
    for index, picture in enumerate(pictures):
        sheet.paste(Image.fromarray(picture), (index % 5 * 300, index // 5 * 220))
    path = Path(tempfile.mkdtemp()) / "parts.png"  # not among the docs: the photos are others'
    sheet.save(path)
    print(f"The parts are drawn in {path}\n")


def main():
    parts = {
        "methods": compare_methods,
        "cues": compare_cues,
        "energies": compare_energies,
        "parts": measure_parts,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=["methods"])
    parser.add_argument("--images", type=int, metavar="N", help="of each data set (default: all)")
    parser.add_argument("--plots", type=Path, default=Path("docs/img"), metavar="DIR")
    args = parser.parse_args()
    args.plots.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        parts[name](args.images, args.plots)


if __name__ == "__main__":
    main()
