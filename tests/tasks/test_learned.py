"""The stages of `fast` and `deep`, against plain NumPy and SciPy, and their quality on photos."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import csgraph
from skimage import data

from regionmill import propose
from regionmill.evaluation.recall import score
from regionmill.models import load_model
from regionmill.regions.overlap import Patch, mask_ious
from regionmill.storage.bsds import read_bsds
from regionmill.storage.truth import labelled
from regionmill.tasks.learned.contours import MAX_SUPERPIXELS, superpixels
from regionmill.tasks.learned.features import features
from regionmill.tasks.learned.pooling import sample_grid, survey
from regionmill.tasks.learned.seeds import _paths

learned = pytest.mark.parametrize("method", ["fast", "deep"], indirect=True)


@pytest.fixture(scope="module")
def parts():
    return superpixels(np.ascontiguousarray(data.coffee()[::3, ::3]), load_model("fast"))


def test_the_survey_matches_scipy(parts):
    labels = parts.labels
    areas = np.bincount(labels.ravel())
    means, boxes, points = survey(labels, parts.lab, areas.astype(np.float32))
    planes = np.concatenate([np.indices(labels.shape)[::-1] + 0.5, parts.lab])
    expected = [ndimage.mean(p, labels, range(len(areas))) for p in (*planes, *planes**2)]
    assert means == pytest.approx(np.transpose(expected), rel=1e-4, abs=1e-3)
    spans = ndimage.find_objects(labels + 1)
    assert boxes.tolist() == [[x.start, y.start, x.stop, y.stop] for y, x in spans]
    x, y = np.ceil(points).astype(int).T - 1
    assert (labels[y, x] == np.arange(len(areas))).all()


def test_grids_are_sampled_bilinearly():
    rng = np.random.default_rng(0)
    grid, points = rng.random((5, 7, 1), np.float32), rng.random((30, 4, 2), np.float32)
    at = (points * (7, 5) - 0.5).T[::-1]
    expected = ndimage.map_coordinates(grid[..., 0], at, order=1, mode="nearest").mean(axis=0)
    assert sample_grid(grid, points)[:, 0] == pytest.approx(expected, abs=1e-5)


def test_renumbering_keeps_the_scene_aligned(parts):
    scene = features(parts, [])
    assert scene.graph.areas.tolist() == np.bincount(scene.labels.ravel()).tolist()
    for edge in range(0, len(scene.edges), 97):
        a, b = (scene.labels == node for node in scene.graph.edges[edge])
        sides = [(np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])]
        along = np.concatenate(
            [
                (parts.contours[p] + parts.contours[q])[a[p] & b[q] | b[p] & a[q]] / 2
                for p, q in sides
            ]
        )
        assert scene.edges[edge, :2] == pytest.approx(along.mean(axis=0), abs=1e-4)


def test_paths_match_scipy():
    costs = np.random.default_rng(0).random((1, 20, 20), np.float32) ** 3 + np.float32(0.01)
    costs[0, range(20), range(20)] = 0
    assert _paths(costs.copy(), False)[0] == pytest.approx(
        csgraph.shortest_path(costs[0]), abs=1e-5
    )
    reachable = np.isfinite(csgraph.shortest_path((costs[0] <= 0.015).astype(float)))
    assert ((_paths(costs, True)[0] <= 0.015) == reachable).all()


def test_noise_makes_no_more_work_than_a_photo():
    noise = np.random.default_rng(0).integers(256, size=(400, 500, 3), dtype=np.uint8)
    assert superpixels(noise, load_model("fast")).labels.max() < MAX_SUPERPIXELS


@learned
def test_quality_floor_on_voc(shared_data, method):
    examples = labelled(shared_data / "voc", split="val")
    found = score((propose(pixels, method), objects) for _, pixels, objects in examples)
    floors = {"fast": (0.48, 0.65, 0.77), "deep": (0.70, 0.80, 0.85)}[method]
    for budget, floor in zip((10, 100, 1000), floors, strict=True):
        assert found.figures("mask", budget)["abo"] >= floor


@learned
def test_regions_that_are_no_objects_are_found_as_well_as_by_gls(shared_data, method):
    best = {method: [], "gls": []}
    for _, pixels, (segments, *_) in read_bsds(shared_data / "bsds", slice(150, None, 2)):
        large = np.flatnonzero(np.bincount(segments.ravel()) > 0.005 * segments.size)
        regions = [Patch.of(segments == number) for number in large]
        for name, ious in best.items():
            ious.extend(mask_ious(propose(pixels, name), regions, None).max(axis=1))
    assert np.mean(best[method]) >= np.mean(best["gls"]) - 0.03


@learned
def test_a_photos_subject_comes_first_and_is_expected_to(method):
    proposals = propose(data.astronaut(), method)
    assert ((proposals.predicted_iou > 0) & (proposals.predicted_iou < 1)).all()
    assert proposals.predicted_iou[:10].mean() > proposals.predicted_iou[-500:].mean()
    assert proposals[:10].masks()[:, 330, 170].any()  # the middle of her suit
