"""Searching at other resolutions, and in windows."""

import cv2
import numpy as np
import pytest

from regionmill import RegionmillError, propose
from regionmill.regions.overlap import Patch, mask_ious
from regionmill.tasks.learned.stitching import _hosts
from regionmill.tasks.learned.tiling import MAX_SIDE, OVERLAP, levels
from regionmill.tasks.recipe import working_size
from tests.helpers import scene
from tests.regions.test_proposals import tight_boxes


@pytest.mark.parametrize(
    ("size", "resolution", "expected"),
    [
        ((3000, 4000), 512, (384, 512)),
        ((3000, 4000), 256, (192, 256)),
        ((3000, 3000), 1024, (894, 894)),  # the cap on pixels
        ((300, 400), 512, (300, 400)),
        ((480, 640), 1024, (768, 1024)),
        ((300, 400), 3072, (600, 800)),  # at most twofold
    ],
)
def test_the_working_size(size, resolution, expected):
    assert working_size(size, resolution) == expected


@pytest.mark.parametrize("size", [(768, 1024), (1, 3072), (2683, 2683), (700, 461)])
def test_each_small_box_belongs_to_one_window_of_a_level(size):
    *tiled, [whole] = levels(size)
    assert whole.level == working_size(size)
    rng = np.random.default_rng(0)
    for windows in tiled:
        extent = np.array(windows[0].level[::-1])
        sides = rng.integers(1, np.minimum(OVERLAP - 2, extent + 1), (500, 2))
        corners = rng.integers(0, extent - sides + 1)
        boxes = np.hstack([corners, corners + sides])
        owners = sum(w.owns(boxes - 2 * [w.cols.start, w.rows.start]).astype(int) for w in windows)
        assert (owners == 1).all()
        assert max(w.area for w in windows) <= MAX_SIDE**2


def test_a_superpixels_host_holds_most_of_it():
    rng = np.random.default_rng(0)
    labels = rng.integers(60, size=(12, 12), dtype=np.int32).repeat(3, 0).repeat(3, 1)
    own = rng.integers(2, size=(30, 24), dtype=np.int32)
    areas = np.bincount(labels.ravel()).astype(np.float32)
    hosts = _hosts(labels, areas, own, np.arange(36) - 3, np.arange(36))
    for label in np.flatnonzero(areas):
        votes = np.bincount(own[labels[3:33, :24] == label], minlength=2)
        if 2 * votes.sum() < areas[label]:
            assert hosts[label] == -1
        elif votes[0] != votes[1]:
            assert hosts[label] == votes.argmax()


def test_a_high_resolution_finds_small_things_and_keeps_the_large():
    pixels, instances = scene(size=(1500, 2000))
    instances = instances.astype(np.int32)
    for number, x in enumerate(range(60, 1950, 47), 3):
        cv2.circle(pixels, (x, 1380), 6, (240, 230, 60), -1)
        cv2.circle(instances, (x, 1380), 6, number, -1)
    truth = [Patch.of(instances == number) for number in range(1, instances.max() + 1)]
    coarse, fine = (
        mask_ious(propose(pixels, top_k=500, resolution=resolution), truth).max(axis=1)
        for resolution in (512, 2048)
    )
    assert fine[:2].min() > 0.95
    assert fine[2:].mean() > max(coarse[2:].mean() + 0.1, 0.8)


@pytest.mark.parametrize("resolution", [64, 256, 600, 1024])
@pytest.mark.parametrize("size", [(1, 1), (7, 1500), (150, 420)])
def test_the_promises_hold_at_every_resolution(method, size, resolution):
    pixels = scene(size=size)[0]
    everything = propose(pixels, method, None, resolution=resolution)
    assert everything.size == size
    assert everything.areas.min() > 0
    assert len({rle["counts"] for rle in everything.rles()}) == len(everything)
    assert everything[:20].boxes.tolist() == tight_boxes(everything[:20].masks())
    assert propose(pixels, method, 7, resolution=resolution) == everything[:7]


@pytest.mark.parametrize(
    ("name", "resolution"), [("fast", 3073), ("gls", 2048), ("fast", 0), ("fast", 512.5)]
)
def test_a_resolution_out_of_range_is_refused(name, resolution):
    with pytest.raises(RegionmillError, match="resolution must be a whole number from 64 to"):
        propose(scene()[0], name, resolution=resolution)
