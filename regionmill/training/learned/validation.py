"""Recall of a newly trained model on images that it has not seen."""

from dataclasses import replace

import numpy as np
from tqdm import tqdm

from regionmill.errors import RegionmillError
from regionmill.evaluation.recall import score
from regionmill.evaluation.table import recall_table
from regionmill.proposer import Proposer
from regionmill.settings import Settings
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


def recall_report(method: str, model: str, backbone: str | None, examples: Labelled) -> str:
    proposer = Proposer.load(Settings(method), model, backbone)
    progress = tqdm(examples, desc="validation", unit="image")
    return recall_table(score((proposer(e.pixels), e.objects) for e in progress).as_dict())
