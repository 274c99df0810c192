"""Recall of a model on images that training has not seen."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.evaluation.recall import score
from regionmill.progress import say, track
from regionmill.proposer import Proposer
from regionmill.storage.truth import Labelled

MAX_HELD_OUT = 300


def held_out(examples: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    """Split into a part to train on, and about a tenth to measure on."""
    if len(examples) < 2:
        raise RegionmillError("training needs two labelled images or more: one is held out")
    count = min(max(len(examples) // 10, 1), MAX_HELD_OUT)
    order = np.random.default_rng(seed).permutation(len(examples))
    rest, held = ([examples.labels[i] for i in np.sort(p)] for p in (order[count:], order[:count]))
    return replace(examples, labels=rest), replace(examples, labels=held)


def unseen(validation: Labelled, training: Sequence[Labelled]) -> Labelled:
    """Leave out the validation images whose file is also a training image, under any name.

    Raises `RegionmillError` if none is left.
    """
    sizes = _sizes(validation)
    trained_on: set[bytes | OSError] = set()
    for examples in training:
        # Only files of the same size can be copies, so few need to be read.
        suspects = np.flatnonzero(np.isin(_sizes(examples), sizes))
        trained_on.update(
            _checksums(replace(examples, labels=[examples.labels[i] for i in suspects]))
        )
    checksums = _checksums(validation)
    kept = [
        pair
        for pair, own in zip(validation.labels, checksums, strict=True)
        if own not in trained_on
    ]
    if not kept:
        raise RegionmillError(
            "every validation image is also a training image; choose another --split or --val"
        )
    if left_out := len(validation) - len(kept):
        say(f"Left out of validation, since they are training images too: {left_out:,}")
    return replace(validation, labels=kept)


def _sizes(examples: Labelled) -> np.ndarray:
    return examples.source[[position for position, _ in examples.labels]].stat().sizes


def _checksums(examples: Labelled) -> Iterator[bytes | OSError]:
    for data in examples.source.read_many(position for position, _ in examples.labels):
        yield data if isinstance(data, OSError) else hashlib.sha256(data).digest()


def recall_line(proposer: Proposer, examples: Labelled) -> str:
    """Return the mask ABO and average recall among the top 10, 100 and 1,000."""
    pairs = ((proposer(e.pixels), e.objects) for e in track(examples, "validation"))
    figures = score(pairs).as_dict()["mask"]

    def by_budget(name: Literal["abo", "ar"]) -> str:
        return " / ".join(f"{figures[budget][name]:.3f}" for budget in ("10", "100", "1000"))

    return f"mask ABO {by_budget('abo')}, AR {by_budget('ar')}"
