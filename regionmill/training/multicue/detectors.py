"""Training rows for the three detectors: contours, gaps, and the affinity of medial discs."""

import cv2
import numpy as np
from skimage.morphology import skeletonize
from skimage.segmentation import find_boundaries

from regionmill.tasks.multicue.closure import boundary_features
from regionmill.tasks.multicue.contours import Contours, ridges
from regionmill.tasks.multicue.discs import Discs
from regionmill.tasks.multicue.layer import Layer

Rows = tuple[np.ndarray, np.ndarray]  # features and targets

NEAR = 1.5  # pixels from a drawn boundary that still count as on it


def contour_rows(layer: Layer, segmentations: np.ndarray) -> Rows:
    """Every ridge pixel, and the share of the people who drew a boundary there."""
    places, _, features = ridges(layer)
    votes = np.mean([_near_boundary(person)[places] for person in segmentations], axis=0)
    return features, votes


def gap_rows(layer: Layer, contours: Contours, instances: np.ndarray) -> Rows:
    """Every pixel on a superpixel's boundary, and whether an object's outline is there."""
    return boundary_features(layer, contours), _near_boundary(instances)[layer.cracks.pixels[:, 0]]


def affinity_rows(scales: list[Discs], inside: np.ndarray, instances: np.ndarray) -> Rows:
    """Links between discs, and whether both are medial discs along one object's skeleton.

    `inside` is the share of each superpixel that objects cover. Links that touch no object are
    left out: the background has symmetric parts too, but nobody labelled them.
    """
    body = (instances > 0) & ~find_boundaries(instances, mode="inner")
    depth, skeleton = _distance_to(~np.pad(body, 1))[1:-1, 1:-1], skeletonize(body)
    astray = _distance_to(skeleton)

    def medial(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """A medial disc sits on the skeleton, and is about as wide as the object is there."""
        x, y = np.minimum(centres.astype(int), np.array(body.shape[::-1]) - 1).T
        fit = depth[y, x] / radii
        return (astray[y, x] < 0.6 * radii) & (fit > 0.4) & (fit < 1.5)

    features, targets = [], []
    for scale in scales:
        covered = inside @ scale.cover / (scale.cover.sum(axis=0) + 1e-9)
        good = medial(scale.centres, scale.radii) & (covered > 0.7)
        between = medial(*(part[scale.links].mean(axis=1) for part in (scale.centres, scale.radii)))
        known = (covered > 0.25)[scale.links].any(axis=1)
        features.append(scale.features[known])
        targets.append((good[scale.links].all(axis=1) & between)[known])
    return np.vstack(features), np.concatenate(targets)


def _near_boundary(segments: np.ndarray) -> np.ndarray:
    return _distance_to(find_boundaries(segments)).ravel() <= NEAR


def _distance_to(marks: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~marks).view(np.uint8), cv2.DIST_L2, 5)
