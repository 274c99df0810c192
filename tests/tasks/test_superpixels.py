import numpy as np
import pytest
from scipy.ndimage import binary_dilation
from skimage import data, measure, segmentation

from regionmill.tasks.superpixels import blur, felzenszwalb, intersect, slic, to_lab
from tests.tasks.graphs import random_labels


def our_slic(image):
    return slic(to_lab(image), size=12)


def their_slic(image):
    return segmentation.slic(image, round(image[..., 0].size / 12**2), compactness=10)


def our_fh(image):
    return felzenszwalb(blur(image.transpose(2, 0, 1).astype(np.float32, order="C"), 0.8), 50, 70)


def their_fh(image):
    return segmentation.felzenszwalb(image, scale=50, sigma=0.8, min_size=70)


def collage(seed):
    """Parts of photographs, cut to known shapes."""
    rng = np.random.default_rng(seed)
    truth = random_labels(rng, 12, (144, 192))
    photos = [data.astronaut(), data.coffee(), data.chelsea()]
    image = np.zeros((*truth.shape, 3), np.uint8)
    for part in range(12):
        top, left = rng.integers(150, size=2)
        image[truth == part] = photos[part % 3][top : top + 144, left : left + 192][truth == part]
    return image, truth


def quality(labels, truth):
    """Boundary recall within a pixel, achievable overlap, and the number of superpixels."""
    near = binary_dilation(segmentation.find_boundaries(labels))
    shared = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(shared, (labels, truth), 1)
    union = shared.argmax(axis=1)[labels]
    ious = [
        np.mean((union == part) & (truth == part)) / np.mean((union == part) | (truth == part))
        for part in np.unique(truth)
    ]
    return near[segmentation.find_boundaries(truth)].mean(), np.mean(ious), len(np.unique(labels))


@pytest.mark.parametrize(("ours", "theirs"), [(our_slic, their_slic), (our_fh, their_fh)])
def test_as_good_as_scikit_image(ours, theirs):
    scenes = [collage(seed) for seed in range(4)]
    recall, overlap, count = np.mean([quality(ours(i), truth) for i, truth in scenes], axis=0)
    peer = np.mean([quality(theirs(i), truth) for i, truth in scenes], axis=0)
    assert recall >= peer[0] - 0.02
    assert overlap >= peer[1] - 0.02
    assert count <= 1.3 * peer[2]


@pytest.mark.parametrize("segment", [our_slic, our_fh])
@pytest.mark.parametrize("size", [(1, 1), (2, 512), (300, 1), (5, 7), (70, 90)])
@pytest.mark.parametrize("levels", [1, 256], ids=["flat", "noise"])
def test_labels_are_connected_and_numbered_without_gaps(segment, size, levels):
    labels = segment(np.random.default_rng(0).integers(levels, size=(*size, 3), dtype=np.uint8))
    assert (labels.shape, labels.dtype) == (size, np.int32)
    assert np.bincount(labels.ravel()).all()
    assert measure.label(labels + 1, connectivity=1).max() == labels.max() + 1


@pytest.mark.parametrize("segment", [our_slic, lambda image: felzenszwalb(to_lab(image), 20, 10)])
def test_no_superpixel_crosses_a_sharp_edge(segment):
    image = np.full((60, 80, 3), 40, np.uint8)
    image[17:43, 21:58] = 230, 40, 40
    labels, inside = segment(image), image[..., 0] > 100
    assert not set(labels[inside]) & set(labels[~inside])


def test_fh_keeps_to_its_least_area_and_greatest_count():
    planes = np.random.default_rng(0).uniform(0, 255, (3, 80, 80)).astype(np.float32)
    assert np.bincount(felzenszwalb(planes, 10, 25).ravel()).min() >= 25
    assert felzenszwalb(planes, 10, 2, most=40).max() < 40 < felzenszwalb(planes, 10, 2).max()


def test_intersection_has_a_piece_for_each_pair_of_labels():
    rng = np.random.default_rng(0)
    first, second = random_labels(rng, 7), random_labels(rng, 11)
    pieces, in_first, in_second = intersect(first, second)
    assert np.array_equal(in_first[pieces], first)
    assert np.array_equal(in_second[pieces], second)
    assert len(in_first) == len(set(zip(first.flat, second.flat, strict=True)))
