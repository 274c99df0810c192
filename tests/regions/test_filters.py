import numpy as np
import pytest
from pycocotools import mask as coco

from regionmill import RegionmillError
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from tests.helpers import random_proposals


def rectangles(seed, count=80):
    rng = np.random.default_rng(seed)
    members = np.zeros((count, 12, 12), bool)
    for grid in members:
        (y0, y1), (x0, x1) = np.sort(rng.integers(12, size=(2, 2)))
        grid[y0 : y1 + 1, x0 : x1 + 1] = rng.random((y1 - y0 + 1, x1 - x0 + 1)) < 0.9
        grid[y0, x0] = True
    label_map = LabelMap.stretched(np.arange(144).reshape(12, 12), (41, 67))
    scores = 1 / np.arange(1, count + 1)
    return Proposals(label_map, pack(members.reshape(count, -1)), scores, rng.random(count))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limits", [(0.3, None), (None, 0.5), (0.6, 0.8), (0, None), (1, 1)])
def test_suppression_matches_a_greedy_pass_over_pycocotools_ious(seed, limits):
    proposals = rectangles(seed)
    rles = coco.encode(np.asfortranarray(proposals.masks().transpose(1, 2, 0), np.uint8))
    ious = [coco.iou(shapes, shapes, [0] * len(rles)) for shapes in (rles, coco.toBbox(rles))]
    kept = []
    for i in range(len(rles)):
        if all(t is None or (iou[i, kept] <= t).all() for iou, t in zip(ious, limits, strict=True)):
            kept.append(i)
    filters = {"mask_nms": limits[0], "box_nms": limits[1]}
    assert proposals.filter(**filters) == proposals[kept]
    assert proposals.filter(**filters, top_k=3) == proposals[kept[:3]]


def test_limits_are_inclusive_and_apply_before_top_k():
    proposals = rectangles(0)
    areas = proposals.masks().sum(axis=(1, 2))
    sides = (proposals.boxes[:, 2:] - proposals.boxes[:, :2]).min(axis=1)
    least, most = np.sort(areas)[[10, 70]]
    passed = (areas >= least) & (areas <= most) & (sides >= 7) & (proposals.predicted_iou >= 0.2)
    found = proposals.filter(
        min_area=least, max_area=most, min_side=7, min_predicted_iou=0.2, top_k=20
    )
    assert len(found) == 20
    assert found == proposals[passed][:20]


def test_small_areas_are_shares_of_the_image():
    proposals = rectangles(1)
    shares = proposals.areas / (41 * 67)
    assert (
        proposals.filter(min_area=0.1, max_area=0.4) == proposals[(shares >= 0.1) & (shares <= 0.4)]
    )
    assert proposals.filter(min_area=1, max_area=1) == proposals


@pytest.mark.parametrize(
    "filters",
    [{"mask_nms": 70}, {"min_side": -1}, {"min_area": "9"}, {"min_area": 90, "max_area": 9}],
)
def test_a_senseless_filter_is_refused_by_name(filters):
    with pytest.raises(RegionmillError, match=next(iter(filters))):
        random_proposals().filter(**filters)


def test_predicted_iou_cannot_be_filtered_where_there_is_none():
    some = random_proposals()
    with pytest.raises(RegionmillError, match="predicts no IoU"):
        Proposals(some.label_map, some.bits, some.scores).filter(min_predicted_iou=0.5)
