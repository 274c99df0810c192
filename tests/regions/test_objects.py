"""The pick of whole objects."""

import numpy as np
import pytest

from regionmill import RegionmillError
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from tests.helpers import random_proposals

RIDER, BIKE, CUP, TABLE = range(10), range(10, 30), range(52, 55), range(40, 80)


def strip(*regions, estimate="objectness"):
    """Proposals on a row of 100 pixels, from pairs of pixels and a confidence."""
    members = np.array([np.isin(np.arange(100), pixels) for pixels, _ in regions])
    label_map = LabelMap.stretched(np.arange(100)[None], (1, 100))
    confidences = {estimate: np.array([confidence for _, confidence in regions])}
    return Proposals(label_map, pack(members), 1 / np.arange(1, len(regions) + 1), **confidences)


def spans(proposals):
    return [range(left, right) for left, _, right, _ in proposals.boxes]


def test_copies_parts_and_unions_go():
    union, copy, wheel, halves = range(30), range(1, 10), range(10, 13), range(5, 20)
    found = strip(
        (union, 0.7), (BIKE, 0.8), (copy, 0.85), (wheel, 0.6), (RIDER, 0.9), (halves, 0.6)
    )
    objects = found.filter(objects=True)
    assert spans(objects) == [RIDER, BIKE]
    assert objects.scores == pytest.approx([0.9, 0.8])


@pytest.mark.parametrize("cup", [0.75, 0.95])
def test_a_small_thing_in_front_of_a_large_one_stays(cup):
    assert set(spans(strip((TABLE, 0.9), (CUP, cup)).filter(objects=True))) == {TABLE, CUP}


def test_one_number_trades_precision_for_recall():
    found = strip((RIDER, 0.9), (BIKE, 0.6), (TABLE, 0.2))
    counts = [len(found.filter(objects=True, min_confidence=c)) for c in (0.95, 0.7, None, 0.1)]
    assert counts == [0, 1, 2, 3]


def test_a_doubtful_photo_keeps_its_likeliest_object_and_an_empty_one_none():
    assert spans(strip((RIDER, 0.2), (BIKE, 0.3)).filter(objects=True)) == [BIKE]
    assert len(strip((RIDER, 0.02)).filter(objects=True)) == 0
    assert len(strip((RIDER, 0.9))[:0].filter(objects=True)) == 0


def test_without_confidences_the_predicted_iou_serves_and_without_that_it_is_refused():
    found = strip((RIDER, 0.6), (BIKE, 0.8), estimate="predicted_iou")
    assert spans(found.filter(objects=True)) == [BIKE, RIDER]
    with pytest.raises(RegionmillError, match=r"objects: .* predicts no IoU"):
        strip((RIDER, np.nan)).filter(objects=True)


@pytest.mark.parametrize("seed", range(10))
def test_picking_again_changes_nothing(seed):
    objects = random_proposals(seed, count=200).filter(objects=True)
    assert len(objects) and objects.filter(objects=True) == objects
