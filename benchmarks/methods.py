"""Each method against the peer on VOC val: time on one core, time by stage, and recall."""

import argparse
import sys
import time
from collections import Counter, defaultdict
from contextlib import closing

import numpy as np

from benchmarks.common import DATA, abos, one_thread, table
from benchmarks.peer import Peer
from regionmill.evaluation.recall import Tally, score, tally
from regionmill.methods import METHODS
from regionmill.proposer import Proposer
from regionmill.regions.overlap import box_ious
from regionmill.settings import Settings
from regionmill.storage.truth import labelled

PEER = "OpenCV fast selective search"
SETTINGS = {name: Settings(name) for name in METHODS}
SETTINGS["fast-256"] = Settings("fast", top_k=100, resolution=256)


def timed(proposer, path, stages):
    """Proposals with their boxes, and the CPU seconds from the file on."""

    def stage(function):
        def call(*arguments):
            began = time.process_time()
            result = function(*arguments)
            stages[function.__name__] += time.process_time() - began
            return result

        return call

    began = time.process_time()
    picture = stage(proposer.decode)(path)
    proposals = proposer(picture.pixels, stage, picture.size)
    assert len(proposals.boxes)
    return proposals, time.process_time() - began


def measure(methods, peer, count, release=None):
    """All take turns on each image, so that a change in the machine's load hits them alike."""
    proposers = {method: Proposer.load(SETTINGS[method]) for method in methods}
    seconds, tallies, stages = defaultdict(list), defaultdict(Tally), defaultdict(Counter)
    examples = labelled(DATA / "voc", split="val")
    for proposer in proposers.values():
        assert len(proposer(examples[0].pixels).boxes)  # compile and load
    for index in range(min(count, len(examples))):
        key, _, objects = examples[index]
        path = DATA / "voc" / "JPEGImages" / f"{key}.jpg"
        boxes, took = peer(path)
        seconds[PEER].append(took)
        tallies[PEER] += tally(key, objects, {"box": box_ious(np.array(boxes), objects.boxes)})
        for method, proposer in proposers.items():
            proposals, took = timed(proposer, path, stages[method])
            seconds[method].append(took)
            tallies[method] += score([(proposals, objects)])
            if release and method in METHODS:
                seconds[f"earlier {method}"].append(release(f"{method} {path}")[1])
    return {name: np.mean(times) for name, times in seconds.items()}, tallies, stages


def plot(seconds, tallies, path):
    from matplotlib import pyplot as plt

    figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
    for panel, budget in zip(axes, (10, 100, 1000), strict=True):
        for name, took in seconds.items():
            if name != PEER and SETTINGS[name].top_k < budget:
                continue
            point = 1000 * took, tallies[name].figures("box", budget)["abo"]
            panel.scatter(*point, s=55, color="0.45" if name == PEER else "#1565c0")
            label = "selective\nsearch" if name == PEER else name
            shift, side = ((0, -14) if name in ("gls", "multicue") else (0, 7)), "center"
            panel.annotate(label, point, xytext=shift, textcoords="offset points", ha=side)
        panel.set(xscale="log", xlim=(12, 1300), ylim=(0, 1), title=f"Top {budget:,}")
        panel.set_xticks([20, 50, 100, 300, 1000], ["20", "50", "100", "300", "1,000"])
        panel.set_xlabel("ms an image, one core")
        panel.minorticks_off()
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("Box ABO, VOC val")
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=list(SETTINGS))
    parser.add_argument("--images", type=int, default=161)
    parser.add_argument("--peer-python", help="one with opencv-contrib (default: make .venv-peer)")
    parser.add_argument("--plot", help="a PNG to draw quality against time in")
    parser.add_argument("--release", help="a checkout of an earlier release, to time as well")
    args = parser.parse_args()
    one_thread()
    with closing(Peer(args.peer_python)) as peer:
        release = args.release and Peer(sys.executable, checkout=args.release)
        seconds, tallies, stages = measure(args.methods, peer, args.images, release)
    if release:
        release.close()
        earlier = {name: seconds.pop(f"earlier {name}") for name in args.methods if name in METHODS}
        gains = (
            [f"`{name}`", f"{1000 * t:.0f} ms", f"{t / seconds[name]:.2f}x"]
            for name, t in earlier.items()
        )
        table(["Method", "Earlier release", "Speed against it"], gains)

    rows = [
        [
            f"`{name}`",
            f"{1000 * seconds[name]:.0f} ms",
            f"{seconds[PEER] / seconds[name]:.1f}x",
            abos(tallies[name].as_dict()["mask"], SETTINGS[name].top_k),
            abos(tallies[name].as_dict()["box"], SETTINGS[name].top_k),
        ]
        for name in args.methods
    ]
    peer_abos = abos(tallies[PEER].as_dict()["box"])
    rows.append([PEER, f"{1000 * seconds[PEER]:.0f} ms", "1x", "", peer_abos])
    table(["Method", "Time", "Speed", "Mask ABO @10 / 100 / 1,000", "Box ABO"], rows)
    images = tallies[PEER].counts["images"]
    by_stage = (
        [f"`{name}`", ", ".join(f"{k} {1000 * v / images:.1f}" for k, v in stages[name].items())]
        for name in args.methods
    )
    table(["Method", "Milliseconds by stage"], by_stage)
    if args.plot:
        plot(seconds, tallies, args.plot)


if __name__ == "__main__":
    main()
