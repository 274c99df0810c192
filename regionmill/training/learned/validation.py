"""Measure a model on images that training has not seen, and say what it gained and lost."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from regionmill.errors import RegionmillError
from regionmill.evaluation.recall import score
from regionmill.progress import say, track
from regionmill.proposer import Proposer
from regionmill.storage.truth import Labelled

MAX_HELD_OUT = 300
FEW_IMAGES = 10  # fewer tell little about a change
BUDGETS = (10, 100, 1000)
FIGURES = [
    *(f"mask ABO @{budget:,}" for budget in BUDGETS),
    *(f"mask AR @{budget:,}" for budget in BUDGETS),
    "--objects F1",
]


def held_out(examples: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    """Split into a part to train on, and about a tenth to measure on."""
    if len(examples) < 2:
        raise RegionmillError("training needs two labelled images or more: one is held out")
    count = min(max(len(examples) // 10, 1), MAX_HELD_OUT)
    order = np.random.default_rng(seed).permutation(len(examples))
    return _subset(examples, np.sort(order[count:])), _subset(examples, np.sort(order[:count]))


def unseen(validation: Labelled, training: Sequence[Labelled]) -> Labelled:
    """Leave out the validation images whose file is also a training image, under any name.

    Raises `RegionmillError` if none is left.
    """
    sizes = _sizes(validation)
    trained_on: set[bytes | OSError] = set()
    for examples in training:
        # Only files of the same size can be copies, so few need to be read.
        suspects = np.flatnonzero(np.isin(_sizes(examples), sizes))
        trained_on.update(_checksums(_subset(examples, suspects)))
    is_new = [checksum not in trained_on for checksum in _checksums(validation)]
    if not any(is_new):
        raise RegionmillError(
            "every validation image is also a training image; choose another --split or --val"
        )
    if not all(is_new):
        say(f"Left out of validation, since they are training images too: {is_new.count(False):,}")
    return _subset(validation, np.flatnonzero(is_new))


def _subset(examples: Labelled, indices: np.ndarray) -> Labelled:
    return replace(examples, labels=[examples.labels[index] for index in indices])


def _sizes(examples: Labelled) -> np.ndarray:
    return examples.source[[position for position, _ in examples.labels]].stat().sizes


def _checksums(examples: Labelled) -> Iterator[bytes | OSError]:
    for data in examples.source.read_many(position for position, _ in examples.labels):
        yield data if isinstance(data, OSError) else hashlib.sha256(data).digest()


@dataclass(frozen=True)
class Measured:
    """A model's `FIGURES` on a set. Each is a ratio of two sums over the images.

    numerators, denominators: (images, len(FIGURES)).
    """

    numerators: np.ndarray
    denominators: np.ndarray

    @classmethod
    def of(cls, proposer: Proposer, examples: Labelled) -> "Measured":
        numerators = np.zeros((len(examples), len(FIGURES)))
        denominators = np.zeros_like(numerators)
        for row, (_, pixels, objects) in enumerate(track(examples, "validation")):
            proposals = proposer(pixels)
            if len(objects):
                tally = score([(proposals, objects)])
                recalls = [tally.figures("mask", budget) for budget in BUDGETS]
                means = [one["abo"] for one in recalls] + [one["ar"] for one in recalls]
                numerators[row, :-1] = np.multiply(means, len(objects))
                denominators[row, :-1] = len(objects)
            matches = score([(proposals.filter(objects=True), objects)]).matches["mask"]
            numerators[row, -1] = 2 * matches.hits
            denominators[row, -1] = matches.hits + matches.misses + len(objects)
        return cls(numerators, denominators)

    @property
    def figures(self) -> np.ndarray:
        return self.numerators.sum(axis=0) / self.denominators.sum(axis=0)

    def margins(self, other: "Measured") -> np.ndarray:
        """Return how far chance may move each figure from `other`'s: a paired t-test, at 95%."""
        images = len(self.numerators)
        if images < 2:
            return np.full(len(FIGURES), np.inf)
        differences = self._influences() - other._influences()
        return stdtrit(images - 1, 0.975) * differences.std(axis=0, ddof=1) * images**0.5

    def _influences(self) -> np.ndarray:
        """Return how much each image raises each figure."""
        excess = self.numerators - self.figures * self.denominators
        return excess / self.denominators.sum(axis=0)


def report(name: str, before: Measured | None, after: Measured) -> str:
    """Return a table of the figures, which marks each as gained, lost or within chance."""
    images, objects = len(after.denominators), int(after.denominators[:, 0].sum())
    lines = [f"{name} (images: {images:,}, objects: {objects:,})"]
    if not objects:
        lines.append("  Without objects, there is nothing to measure.")
    elif before is None:
        lines += [
            f"  {label:16}{new:7.3f}" for label, new in zip(FIGURES, after.figures, strict=True)
        ]
    else:
        lines.append(f"  {'':16} before  after  change")
        rows = zip(FIGURES, before.figures, after.figures, after.margins(before), strict=True)
        for label, old, new, margin in rows:
            verdict = "gained" if new > old else "lost"
            if abs(new - old) <= margin:
                verdict = "within chance"
            lines.append(f"  {label:16}{old:7.3f}{new:7.3f}{new - old:+8.3f}  {verdict}")
        if images < FEW_IMAGES:
            lines.append("  These are too few images to tell much. Name more with --val.")
    return "\n".join(lines)
