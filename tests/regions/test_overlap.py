import numpy as np
import pytest
from pycocotools import mask as mask_api

from regionmill.regions.overlap import Patch, box_ious, mask_ious
from tests.datasets import rle
from tests.helpers import random_proposals


@pytest.mark.parametrize("seed", range(16))
def test_mask_ious_equal_pycocotools(seed):
    rng = np.random.default_rng(seed)
    proposals = random_proposals(seed, superpixels=rng.integers(1, 150)).turned(1 + seed % 8)
    void = rng.random(proposals.size) < 0.2 * (seed % 2)
    objects = (rng.random((4, *proposals.size)) < rng.random((4, 1, 1))) & ~void
    objects[0, :9], objects[1, :, -7:], objects[2] = False, False, False
    ours = mask_ious(proposals, [*map(Patch.of, objects)], void if void.any() else None)
    theirs = mask_api.iou([*map(rle, proposals.masks() & ~void)], [*map(rle, objects)], [0] * 4)
    assert np.array_equal(ours, theirs.T)


def test_box_ious_equal_pycocotools():
    sized = np.random.default_rng(0).random((40, 4)) * 30
    corners = np.hstack([sized[:, :2], sized[:, :2] + sized[:, 2:]])
    assert np.allclose(
        box_ious(corners[5:], corners[:5]), mask_api.iou(sized[5:], sized[:5], [0] * 5).T
    )


def test_no_objects_and_no_proposals():
    proposals = random_proposals()
    assert mask_ious(proposals, []).shape == (0, 30)
    assert mask_ious(proposals[:0], [Patch.of(proposals.mask(0))]).shape == (1, 0)


def test_a_mask_past_the_image_is_refused():
    with pytest.raises(ValueError, match="past the image"):
        mask_ious(random_proposals(), [Patch.of(np.ones((38, 53), bool))])
