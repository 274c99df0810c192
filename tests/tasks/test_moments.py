import numpy as np
import pytest
from skimage.measure import regionprops

from regionmill.tasks.moments import central_moments, ellipses, position_moments
from tests.tasks.graphs import random_labels

LABELS = random_labels(np.random.default_rng(0), 4, (90, 120))


def test_central_moments_are_the_pixels_means_and_covariances():
    for label, ours in enumerate(np.transpose(central_moments(position_moments(LABELS, 4)))):
        points = np.argwhere(label == LABELS)[:, ::-1] + 0.5
        covariances = np.cov(points.T, bias=True)[np.triu_indices(2)]
        assert ours == pytest.approx([*points.mean(axis=0), *covariances])


def test_ellipses_are_scikit_images():
    found = ellipses(position_moments(LABELS, 4))
    for ours, theirs in zip(found, regionprops(LABELS + 1), strict=True):
        axes = theirs.axis_major_length / 2, theirs.axis_minor_length / 2
        assert ours[:4] == pytest.approx([*np.add(theirs.centroid[::-1], 0.5), *axes], abs=0.05)
