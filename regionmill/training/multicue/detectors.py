"""Training rows for the three detectors: contours, gaps, and the affinity of medial discs."""

from collections.abc import Sequence

import cv2
import numpy as np
from skimage.morphology import skeletonize
from skimage.segmentation import find_boundaries

from regionmill.tasks.multicue.closure import boundary_features
from regionmill.tasks.multicue.contours import Contours, ridges
from regionmill.tasks.multicue.discs import Discs
from regionmill.tasks.multicue.layer import Layer

Rows = tuple[np.ndarray, np.ndarray]  # features (n, d), and targets (n,) from 0 to 1

NEAR = 1.5  # pixels from a drawn boundary that still count as on it
MIN_FIT, MAX_FIT = 0.3, 2.2  # the object's half-width at a medial disc, in the disc's radii
MIN_INSIDE = 0.7  # the share of a medial disc that lies in objects


def contour_rows(layer: Layer, segmentations: Sequence[np.ndarray]) -> Rows:
    """Label each ridge pixel by the share of the (h, w) `segmentations` with a boundary there."""
    places, _, features = ridges(layer)
    votes = np.mean([_near_boundary(segments)[places] for segments in segmentations], axis=0)
    return features, votes


def gap_rows(layer: Layer, contours: Contours, instances: np.ndarray) -> Rows:
    """Label each pixel on a superpixel's boundary by whether an object's outline is there."""
    on_outline = _near_boundary(instances)[layer.cracks.pixels[:, 0]]
    return boundary_features(layer, contours), on_outline


def affinity_rows(scales: list[Discs], inside: np.ndarray, instances: np.ndarray) -> list[Rows]:
    """Label each scale's links by whether both discs are medial along one object's skeleton.

    `inside` is the share of each superpixel that objects cover. The ground's links count as
    negatives; without them, the detector finds parts in grass and between a horse's legs.
    """
    skeleton, half_widths = medial_axis(instances)
    to_skeleton = distance_to(skeleton)

    def is_medial(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """A medial disc touches the skeleton, and is about as wide as the object is there."""
        x, y = np.minimum(centres.astype(int), np.array(instances.shape[::-1]) - 1).T
        fit = half_widths[y, x] / radii
        return (to_skeleton[y, x] < radii) & (fit > MIN_FIT) & (fit < MAX_FIT)

    rows = []
    for discs in scales:
        in_objects = inside @ discs.cover / (discs.cover.sum(axis=0) + 1e-9)
        good = is_medial(discs.centres, discs.radii) & (in_objects > MIN_INSIDE)
        halfway = discs.centres[discs.links].mean(axis=1), discs.radii[discs.links].mean(axis=1)
        rows.append((discs.features, good[discs.links].all(axis=1) & is_medial(*halfway)))
    return rows


def medial_axis(instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two maps: the objects' skeletons, and each pixel's depth inside its object."""
    body = (instances > 0) & ~find_boundaries(instances, mode="inner")
    return skeletonize(body), distance_to(~np.pad(body, 1))[1:-1, 1:-1]


def distance_to(marks: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~marks).view(np.uint8), cv2.DIST_L2, 5)


def _near_boundary(segments: np.ndarray) -> np.ndarray:
    return distance_to(find_boundaries(segments)).ravel() <= NEAR
