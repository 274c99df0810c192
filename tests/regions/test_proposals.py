import json
import pickle

import numpy as np
import pytest
from PIL import Image

from regionmill.regions.bits import distinct, pack, sums
from regionmill.regions.proposals import Proposals
from tests.helpers import random_proposals

PILLOW_TURNS = dict(zip(range(2, 9), (0, 3, 1, 5, 4, 6, 2), strict=True))


def tight_boxes(masks):
    places = [np.nonzero(mask) for mask in masks]
    return [[x.min(), y.min(), x.max() + 1, y.max() + 1] if len(x) else [0] * 4 for y, x in places]


@pytest.mark.parametrize("seed", range(5))
def test_boxes_and_areas_are_those_of_the_masks(seed):
    proposals = random_proposals(seed, superpixels=150)
    masks = proposals.masks()
    assert masks.dtype == bool
    assert masks.shape == (30, 37, 53)
    assert proposals.boxes.tolist() == tight_boxes(masks)
    assert proposals.areas.tolist() == masks.sum(axis=(1, 2)).tolist()
    assert all((proposals.mask(i) == masks[i]).all() for i in (0, 7, -1))


@pytest.mark.parametrize("boxes_first", [False, True])
@pytest.mark.parametrize("which", [slice(5), slice(None, None, -2), [4, 1], [], np.arange(30) > 9])
def test_a_subset_keeps_everything_aligned(which, boxes_first):
    proposals = random_proposals()
    if boxes_first:
        assert len(proposals.boxes) == 30
    subset = proposals[which]
    assert np.array_equal(subset.masks(), proposals.masks()[which])
    for name in ("boxes", "scores", "predicted_iou", "areas"):
        assert np.array_equal(getattr(subset, name), getattr(proposals, name)[which])


def test_lazy_masks_are_read_once_and_only_when_needed():
    whole, loads = random_proposals(), []

    def load():
        loads.append(1)
        return whole.label_map, whole.bits

    lazy = Proposals.lazy(whole.size, whole.boxes, whole.scores, whole.predicted_iou, load)
    top = lazy.filter(min_side=2, box_nms=1)[:5]
    assert len(top.boxes) == 5
    assert not loads
    assert pickle.loads(pickle.dumps(lazy[:3])) == whole[:3]
    assert lazy == whole
    assert len(loads) == 1


@pytest.mark.parametrize("exif", PILLOW_TURNS)
def test_turning_matches_pillow(exif):
    proposals = random_proposals(count=4)
    turned = proposals.turned(exif)
    expected = [Image.fromarray(mask).transpose(PILLOW_TURNS[exif]) for mask in proposals.masks()]
    assert np.array_equal(turned.masks(), expected)
    assert turned.boxes.tolist() == tight_boxes(turned.masks())
    assert turned.reoriented(exif, "upright", "stored") == proposals
    assert proposals.reoriented(exif, "stored", "upright") == turned
    assert proposals.reoriented(exif, "upright", "upright") == proposals


def test_resampling_matches_indexing_the_masks():
    proposals = random_proposals(superpixels=187)
    rows, cols = np.array([3, 3, 4, 9]), np.arange(12, 2, -1)
    view = proposals.resampled(rows, cols)
    assert np.array_equal(view.masks(), proposals.masks()[:, rows][:, :, cols])
    assert view.boxes.tolist() == tight_boxes(view.masks())


def test_equality_sees_masks_and_rles_are_json():
    proposals = random_proposals()
    other = Proposals(
        proposals.label_map, proposals.bits[::-1], proposals.scores, proposals.predicted_iou
    )
    assert proposals != other
    assert json.loads(json.dumps(proposals.rles()))[0]["size"] == [37, 53]


def test_distinct_keeps_first_copies_and_drops_the_empty_set():
    members = np.array([[0, 0], [1, 0], [0, 1], [1, 0], [1, 1]], bool)
    assert distinct(pack(members)).tolist() == [1, 2, 4]


@pytest.mark.parametrize("count", [1, 63, 64, 65, 200])
@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64])
def test_sums_match_a_matrix_product(count, dtype):
    rng = np.random.default_rng(count)
    members = rng.random((20, count)) < np.linspace(0, 1, 20)[:, None]
    values = rng.integers(1000, size=(count, 3)).astype(dtype)
    assert np.array_equal(sums(pack(members), values), members @ values)
