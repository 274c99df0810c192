import numpy as np
import pytest
from pycocotools import mask as coco_mask

from regionmill.regions import rle
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from tests.helpers import random_proposals


def oracle(masks):
    return [
        coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode() for mask in masks
    ]


@pytest.mark.parametrize("seed", range(60))
def test_random_masks_in_every_frame_equal_pycocotools(seed):
    rng = np.random.default_rng(seed)
    cells = rng.integers(1, 14, 2)
    size = cells + rng.integers(0, [1, 6, 200][seed % 3], 2)
    proposals = random_proposals(
        seed, tuple(size), tuple(cells), int(rng.integers(1, 90)), int(rng.integers(1, 200))
    ).turned(seed % 8 + 1)
    assert rle.encode(proposals.label_map, proposals.bits) == oracle(proposals.masks())


def test_every_mask_of_a_tiny_image():
    members = (np.arange(512)[:, None] >> np.arange(9) & 1).astype(bool)
    label_map = LabelMap.stretched(np.arange(9).reshape(3, 3), (3, 3))
    assert rle.encode(label_map, pack(members)) == oracle(members.reshape(-1, 3, 3))


def test_long_runs_of_a_twelve_megapixel_image():
    proposals = random_proposals(1, (3000, 4000), (3, 4), superpixels=12, count=4)
    assert rle.encode(proposals.label_map, proposals.bits) == oracle(proposals.masks())


def test_masks_that_a_crop_empties():
    cropped = random_proposals(2).resampled(np.arange(3), np.arange(4)[::-1])
    assert not cropped.areas.all()
    assert rle.encode(cropped.label_map, cropped.bits) == oracle(cropped.masks())


def test_no_proposals():
    assert random_proposals()[:0].rles() == []
