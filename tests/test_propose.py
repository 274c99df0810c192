"""What `propose` promises with every method."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from skimage import data
from threadpoolctl import threadpool_info, threadpool_limits

import regionmill
from regionmill import RegionmillError, propose
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from tests.helpers import scene
from tests.regions.test_proposals import tight_boxes

PHOTO = data.chelsea()[::2, ::2]


def test_scores_fall_strictly_and_masks_differ(method):
    proposals = propose(PHOTO, method, top_k=None)
    assert proposals.scores.dtype == np.float32
    assert (np.diff(proposals.scores) < 0).all()
    assert len({rle["counts"] for rle in proposals.rles()}) == len(proposals) > 30
    assert proposals.areas.min() > 0


def test_top_k_is_a_prefix(method):
    everything = propose(PHOTO, method, top_k=None)
    for top_k in (1, 10, 333):
        assert propose(PHOTO, method, top_k) == everything[:top_k]


def test_filters_apply_before_top_k(method):
    filters = {"min_area": 0.02, "box_nms": 0.7}
    expected = propose(PHOTO, method, top_k=None).filter(**filters)[:5]
    assert len(expected) == 5
    assert propose(PHOTO, method, 5, **filters) == expected


def test_plain_objects_are_found_at_the_images_own_size(method):
    pixels, instances = scene(size=(700, 1100))
    proposals = propose(pixels, method, top_k=100)
    masks = proposals.masks()
    assert proposals.boxes.tolist() == tight_boxes(masks)
    for truth in (instances == 1, instances == 2):
        assert max((mask & truth).sum() / (mask | truth).sum() for mask in masks) > 0.9


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (3, 1), (5, 5), (9, 3000), (3000, 1), (64, 64)])
@pytest.mark.parametrize("levels", [1, 256], ids=["flat", "noise"])
def test_every_picture_has_a_proposal(method, size, levels):
    pixels = np.random.default_rng(0).integers(levels, size=(*size, 3), dtype=np.uint8)
    proposals = propose(pixels, method)
    assert proposals.mask(0).shape == size
    assert proposals.areas.min() > 0
    assert np.isfinite(proposals.scores).all()
    assert (np.diff(proposals.scores) < 0).all()


def test_path_picture_array_copy_and_threads_agree(method, tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "cat.png")
    expected = propose(PHOTO, method, 50)
    inputs = [tmp_path / "cat.png", str(tmp_path / "cat.png"), Image.fromarray(PHOTO)]
    with ThreadPoolExecutor(3) as threads:
        assert all(p == expected for p in threads.map(lambda x: propose(x, method, 50), inputs))
    assert pickle.loads(pickle.dumps(Proposer.load(Settings(method, 50))))(PHOTO) == expected


def test_the_number_of_blas_threads_changes_nothing_and_is_left_as_it_was(method):
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            results.append(propose(data.coffee(), method))
            assert threadpool_info()[: len(before)] == before
    assert results[0] == results[1]


def test_fast_is_the_default():
    assert regionmill.propose(PHOTO) == propose(PHOTO, "fast", 1000)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "sam"}, "method must be one of"),
        ({"top_k": 0}, "top_k must be"),
        ({"top_k": 2.5}, "top_k must be"),
        ({"topk": 3}, "unknown setting 'topk'"),
        ({"triplets": 3}, "setting of gls"),
        ({"backbone": "."}, "setting of deep"),
        ({"method": "gls", "min_predicted_iou": 0.5}, "predicts no IoU"),
    ],
)
def test_wrong_settings_are_refused_by_name(settings, cause):
    with pytest.raises(RegionmillError, match=cause):
        propose(PHOTO, **settings)
