"""What `train fast` gains on another field's images by default, and what it loses on COCO."""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.common import DATA, one_thread, table
from benchmarks.drawn import letters
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.storage.truth import labelled
from regionmill.training.learned.validation import FIGURES, Measured


def write_letters(folder, seeds):
    images, masks = folder / "images", folder / "masks"
    images.mkdir(parents=True)
    masks.mkdir()
    for seed in seeds:
        pixels, instances = letters(seed)
        Image.fromarray(pixels).save(images / f"{seed}.jpg", quality=95)
        Image.fromarray(instances).save(masks / f"{seed}.png")
    return images, masks


def row(name, examples, model):
    before = Measured.of(Proposer.load(Settings()), examples).figures
    after = Measured.of(Proposer.load(Settings(), model), examples).figures
    cells = (
        f"{old:.3f}: {new:.3f}".replace("0.", ".") for old, new in zip(before, after, strict=True)
    )
    return [name, *cells]


def main():
    one_thread()
    with tempfile.TemporaryDirectory() as scratch:
        images, masks = write_letters(Path(scratch, "train"), range(60))
        model = Path(scratch, "mine.npz")
        train = "train", "fast", images, "--truth", masks, "--out", model, "--quiet"
        subprocess.check_call([sys.executable, "-m", "regionmill", *train], stdout=sys.stderr)
        sets = {
            "30 other such images": labelled(*write_letters(Path(scratch, "test"), range(60, 90))),
            "COCO val": labelled(DATA / "coco/annotations/instances_val.json"),
        }
        table(["Before: after", *FIGURES], (row(*item, model) for item in sets.items()))


if __name__ == "__main__":
    main()
