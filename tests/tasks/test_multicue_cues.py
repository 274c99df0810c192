"""Each cue on painted pictures with a known answer."""

from itertools import pairwise

import cv2
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal

from regionmill.models import load_model
from regionmill.tasks.adjacency import adjacency
from regionmill.tasks.multicue import seeds, symmetry
from regionmill.tasks.multicue.appearance import appearance
from regionmill.tasks.multicue.closure import closure
from regionmill.tasks.multicue.contours import contours
from regionmill.tasks.multicue.cues import calibrate
from regionmill.tasks.multicue.discs import Discs, discs
from regionmill.tasks.multicue.flanks import flank_features
from regionmill.tasks.multicue.layer import superpixels
from regionmill.tasks.multicue.recipe import measure
from regionmill.tasks.recipe import directly
from tests.helpers import scene
from tests.tasks.graphs import random_graph


@pytest.fixture(scope="module")
def model():
    return load_model("multicue")


def shares(layer, mask):
    return np.bincount(layer.labels.ravel(), mask.ravel()) / layer.graph.areas


def test_colour_and_texture_each_see_their_own_difference():
    y, x = np.mgrid[:240, :360]
    grey = np.where(x < 120, y, x) // 4 % 2 * 100 + 50  # stripes across, then stripes down
    layer = superpixels(np.dstack([grey, grey, np.where(x < 240, grey, 255)]).astype(np.uint8))
    histograms = appearance(layer)
    thirds = [shares(layer, (x > left + 10) & (x < left + 110)) == 1 for left in (0, 120, 240)]
    means = type(histograms)(
        *(np.array([table[t].mean(axis=0) for t in thirds]) for table in histograms)
    )
    turned, tinted, same = means.similarities(np.array([[0, 1], [1, 2], [0, 0]]))
    assert same == pytest.approx([1, 1], abs=1e-4)
    assert turned[0] > 0.9 > 0.5 > tinted[0]
    assert turned[1] == pytest.approx(5 / 6, abs=0.02)  # two of the four axes of L differ


def test_the_gap_is_low_only_on_outlines(model):
    pixels, instances = scene(size=(180, 240))
    layer = superpixels(pixels)
    gaps = closure(layer, contours(layer, model), model)
    first, second = instances.ravel()[layer.cracks.pixels].T
    assert gaps[first != second].mean() < 0.5
    assert np.median(gaps[first == second]) > 0.8


def test_a_curved_ribbon_is_a_symmetric_part(model):
    mask = cv2.ellipse(np.zeros((300, 400), np.uint8), (200, 330), (220, 220), 0, 225, 315, 1, 32)
    noise = np.random.default_rng(0).normal(0, 5, (300, 400, 3))
    pixels = np.array([[120, 170, 100], [110, 60, 40]])[mask] + noise
    layer = superpixels(pixels.astype(np.uint8))
    scales = discs(layer, appearance(layer), contours(layer, model))
    axes = np.vstack([parts.axes for parts in symmetry.symmetric_parts(scales, model)])
    ends = axes[axes[:, 4] == axes[:, 4].max(), :4].reshape(-1, 2)
    assert np.linalg.norm(ends - [200, 330], axis=1) == pytest.approx(220, abs=8)

    cues, inside = calibrate(measure(layer, model, directly), model), shares(layer, mask) > 0.5
    assert cues.figure[inside].mean() > 0.8 > 0.2 > cues.figure[~inside].mean()
    costs, ends_inside = cues.cut_costs[:, 3], inside[layer.graph.edges].sum(axis=1)
    assert costs[ends_inside == 2].mean() > 10 * costs[ends_inside == 1].mean()


def test_what_resembles_the_rim_is_ground(model):
    pixels, instances = scene(size=(180, 240))
    layer = superpixels(pixels)
    ground = calibrate(measure(layer, model, directly), model).ground
    inside = shares(layer, instances > 0) > 0.5
    assert ground[~inside].mean() > 0.7 > 0.3 > ground[inside].mean()


def test_flanks_do_not_depend_on_which_way_the_axes_point():
    rng = np.random.default_rng(0)
    picture = cv2.blur(50 * rng.random((40, 50, 4), np.float32), (5, 5))
    frames = rng.uniform([10, 10, 4, 2, 0], [40, 30, 8, 4, np.pi], (20, 5))
    turned = frames + np.array([0, 0, 0, 0, np.pi])
    first, second = (flank_features(picture, some, 6) for some in (frames, turned))
    assert first == pytest.approx(second, abs=0.05)


def test_an_edge_takes_the_best_part_that_covers_three_quarters_of_both_ends():
    graph, _ = adjacency(np.arange(3, dtype=np.int32)[None])
    centres, link = np.array([[0.0, 0], [1, 0]]), np.array([[0, 1]], np.int32)
    covers = {0.6: [1, 1, 0], 0.7: [0.8, 0.8, 0], 0.9: [0, 1, 0.75]}  # by a part of this score
    scales = []
    for score, cover in covers.items():
        halves = csr_array(np.outer(cover, [0.5, 0.5]))
        scales.append(symmetry.parts_of(Discs(centres, None, halves, link, None), np.r_[score]))
    assert symmetry.edge_features(graph, scales)[:, 0] == pytest.approx([0.7, 0])


@pytest.mark.parametrize("seed", range(8))
def test_chains_are_those_of_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    centres, links = rng.random((40, 2)) * [8, 1], random_graph(rng, 40).edges
    affinities = rng.uniform(0.3, 1, len(links)).astype(np.float32)
    affinity = dict(zip(map(tuple, [*links, *links[:, ::-1]]), [*affinities] * 2, strict=True))

    def cosines(path):
        steps = np.diff(centres[list(path)], axis=0)
        steps /= np.linalg.norm(steps, axis=1, keepdims=True)
        return (steps[:-1] * steps[1:]).sum(axis=1)

    def worth(path):
        gain = sum(affinity[link] - symmetry.LINK_COST for link in pairwise(path))
        return gain - symmetry.BEND_COST * (1 - cosines(path)).sum()

    paths = longest = list(affinity)
    for _ in range(symmetry.MAX_LINKS - 1):
        longest = [(*p, b) for p in longest for a, b in affinity if a == p[-1] and b not in p]
        longest = [p for p in longest if cosines(p)[-1] > symmetry.MIN_COSINE]
        paths = paths + longest
    wanted, scores = np.full(40, -1), []
    for path in sorted(paths, key=worth, reverse=True):
        if worth(path) > 0 and (wanted[list(path)] < 0).all():
            wanted[list(path)] = len(scores)
            scores.append(np.mean([affinity[link] for link in pairwise(path)]))
    owners, means = symmetry.chains(centres, links, affinities)
    assert np.bincount(owners[owners >= 0]).max() > 2
    assert owners.tolist() == wanted.tolist()
    assert means == pytest.approx(scores, rel=1e-5)


def test_the_mixtures_likelihoods_are_those_of_its_pixels(monkeypatch):
    monkeypatch.setattr(seeds, "COMPONENTS", 2)
    rng = np.random.default_rng(0)
    pixels = np.stack([rng.normal(60, 9, (10, 50, 3)), rng.normal(180, 20, (10, 50, 3))])
    rows = np.insert(pixels.reshape(20, 50, 3), 0, 1, axis=2)
    ours = seeds.mixture(np.einsum("npi,npj->nij", rows, rows))
    wanted = []
    for cloud in pixels.reshape(2, -1, 3):
        covariance = np.cov(cloud.T, bias=True) + seeds.MIN_VARIANCE * np.eye(3)
        wanted.append(multivariate_normal(cloud.mean(0), covariance).logpdf(rows[..., 1:]).mean(1))
    ratio = (ours[0] - ours[1]) * np.sign(ours[0, 0] - ours[1, 0])
    assert ratio == pytest.approx(wanted[0] - wanted[1], rel=1e-4)


def test_every_ordered_pair_of_colours_is_a_seed():
    pixels = np.repeat(np.eye(3, dtype=np.uint8) * 255, 16, axis=0)[None].repeat(16, axis=0)
    layer = superpixels(pixels)
    found = seeds.colour_seeds(layer)[:, layer.labels[0, 8::16]]
    assert sorted(map(tuple, found.round())) == sorted(
        {
            (a, b, c)
            for a in (-1, 0, 1)
            for b in (-1, 0, 1)
            for c in (-1, 0, 1)
            if len({a, b, c}) == 3
        }
    )
