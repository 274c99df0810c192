"""Each method's best proposals on four photos, kept so that no change to them goes unnoticed.

A store records its method's `version` and its model's digest, and takes no proposals from another.
So whatever changes the proposals must change one of those, and then rewrite the golden result:

    python -m tests.golden gls
"""

from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask
from skimage import data

from regionmill import propose
from regionmill.methods import METHODS
from regionmill.models import load_model

PHOTOS = ("astronaut", "chelsea", "coffee", "immunohistochemistry")
KEPT = 30
# Another CPU rounds differently, which now and then moves a superpixel or swaps two ranks.
SAME_IOU, SAME_PREDICTION, RANK_SLACK = 0.95, 0.02, 5
MIN_AGREEMENT = {"gls": 0.95, "multicue": 0.95, "fast": 0.8, "deep": 0.8}  # networks vary more


def path_of(method):
    return Path(__file__).with_name(f"{method}.json")


def identity(method):
    return {"version": METHODS[method].version, "model": load_model(method).digest}


def results(method):
    """For each photo, its best proposals as COCO RLEs, each with its predicted IoU."""
    found = {}
    for name in PHOTOS:
        proposals = propose(getattr(data, name)(), method, KEPT + RANK_SLACK)
        predictions = np.nan_to_num(proposals.predicted_iou).astype(float).round(3).tolist()
        found[name] = [
            {**rle, "predicted_iou": prediction}
            for rle, prediction in zip(proposals.rles(), predictions, strict=True)
        ]
    return found


def agreement(golden, current):
    """The share of the golden proposals that are still there, at nearly the same rank.

    The photo that agrees least is left out, since one rounding can change much in one photo.
    """
    shares = []
    for name in PHOTOS:
        before, now = golden[name][:KEPT], current[name]
        ious = coco_mask.iou(before, now, [False] * len(now))
        predictions = ([one["predicted_iou"] for one in some] for some in (before, now))
        same = ious >= SAME_IOU
        same &= np.abs(np.subtract.outer(*predictions)) <= SAME_PREDICTION
        same &= np.abs(np.subtract(*np.indices(ious.shape))) <= RANK_SLACK
        shares.append(same.any(axis=1).mean())
    return np.mean(sorted(shares)[1:])
