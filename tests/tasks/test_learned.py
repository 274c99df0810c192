"""The stages of `fast` and `deep`, against plain NumPy and SciPy, and their quality on photos."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import csgraph
from skimage import data, measure

from regionmill import propose
from regionmill.evaluation.recall import score
from regionmill.models import load_model
from regionmill.regions.bits import pack, unpack
from regionmill.regions.overlap import Patch, mask_ious
from regionmill.storage.bsds import read_bsds
from regionmill.storage.truth import labelled
from regionmill.tasks.adjacency import adjacency
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.features import features
from regionmill.tasks.learned.oversegmentation import image_network, superpixels
from regionmill.tasks.learned.pooling import sample_grid, scan_superpixels
from regionmill.tasks.learned.seeds import _paths
from regionmill.tasks.learned.specks import MIN_SHARE, without_specks

learned = pytest.mark.parametrize("method", ["fast", "deep"], indirect=True)
COFFEE = np.ascontiguousarray(data.coffee()[::3, ::3])
BUDGET = Budget.of(load_model("fast"))


@pytest.fixture(scope="module")
def maps():
    return image_network(COFFEE, load_model("fast"), BUDGET)


@pytest.fixture(scope="module")
def parts(maps):
    return superpixels(COFFEE, maps, BUDGET)


def test_the_scan_of_superpixels_matches_scipy(parts):
    labels = parts.labels
    areas = np.bincount(labels.ravel())
    totals, boxes, points = scan_superpixels(labels, parts.lab, areas.astype(np.float32))
    expected = [ndimage.sum(p, labels, range(len(areas))) for p in (*parts.lab, *parts.lab**2)]
    assert totals == pytest.approx(np.transpose(expected), rel=1e-4, abs=1e-2)
    spans = ndimage.find_objects(labels + 1)
    assert boxes.tolist() == [[x.start, y.start, x.stop, y.stop] for y, x in spans]
    x, y = np.ceil(points).astype(int).T - 1
    assert (labels[y, x] == np.arange(len(areas))).all()


def test_each_superpixel_is_one_piece(parts):
    assert measure.label(parts.labels + 1, connectivity=1).max() == parts.labels.max() + 1


def test_specks_are_the_small_pieces_that_scipy_finds(parts):
    graph, _ = adjacency(parts.labels)
    rng = np.random.default_rng(0)
    figures = rng.random((20, len(graph))) < np.linspace(0, 1, 20)[:, None]
    cleaned = unpack(without_specks(graph, pack(figures)), len(graph))
    for figure, result in zip(figures, cleaned, strict=True):
        pieces, _ = ndimage.label(figure[parts.labels])
        large = np.bincount(pieces.ravel()) >= MIN_SHARE * np.count_nonzero(pieces)
        assert np.array_equal(result[parts.labels], large[pieces] & (pieces > 0))


def test_grids_are_sampled_bilinearly():
    rng = np.random.default_rng(0)
    grid, points = rng.random((5, 7, 1), np.float32), rng.random((30, 4, 2), np.float32)
    at = (points * (7, 5) - 0.5).T[::-1]
    expected = ndimage.map_coordinates(grid[..., 0], at, order=1, mode="nearest").mean(axis=0)
    assert sample_grid(grid, points)[:, 0] == pytest.approx(expected, abs=1e-5)


def test_renumbering_keeps_the_scene_aligned(parts, maps):
    scene = features(parts, maps, [], BUDGET)
    assert scene.graph.areas.tolist() == np.bincount(scene.labels.ravel()).tolist()
    for edge in range(0, len(scene.edges), 97):
        a, b = (scene.labels == node for node in scene.graph.edges[edge])
        sides = [(np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])]
        along = np.concatenate(
            [(maps.contours[p] + maps.contours[q])[a[p] & b[q] | b[p] & a[q]] / 2 for p, q in sides]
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
    maps = image_network(noise, load_model("fast"), BUDGET)
    assert superpixels(noise, maps, BUDGET).labels.max() < BUDGET.superpixels


@learned
def test_quality_floor_on_voc(shared_data, method):
    examples = labelled(shared_data / "voc", split="val")
    found = score((propose(pixels, method), objects) for _, pixels, objects in examples)
    floors = {"fast": (0.66, 0.81, 0.87), "deep": (0.70, 0.83, 0.88)}[method]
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
def test_the_objects_of_the_best_proposals_are_those_of_all(method):
    for photo in (data.astronaut(), data.coffee(), data.chelsea(), data.coins()):
        objects = propose(photo, method, objects=True)
        assert len(objects) and (objects.scores <= 1).all()
        assert propose(photo, method).filter(objects=True) == objects


@learned
def test_a_photos_subject_comes_first_and_is_expected_to(method):
    proposals = propose(data.astronaut(), method)
    assert ((proposals.predicted_iou > 0) & (proposals.predicted_iou < 1)).all()
    assert proposals.predicted_iou[:10].mean() > proposals.predicted_iou[-500:].mean()
    assert proposals[:10].masks()[:, 330, 170].any()  # the middle of her suit
