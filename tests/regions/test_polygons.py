import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from regionmill import Proposals
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.polygons import joined_polygon, polygons
from tests.helpers import random_proposals

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


def shape(mask, scale=1):
    size = tuple(side * scale for side in mask.shape)
    found = Proposals(LabelMap.stretched(mask, size), pack(np.array([[False, True]])), np.ones(1))
    return found.mask(0), (found.label_map, found.bits[0], found.boxes[0])


def by_pycocotools(rings, size):
    rles = coco_mask.frPyObjects([ring.ravel().tolist() for ring in rings], *size)
    return coco_mask.decode(coco_mask.merge(rles)).astype(bool)


def by_opencv(ring, size):
    return cv2.fillPoly(np.zeros(size, np.uint8), [ring.astype(np.int32)], 1).astype(bool)


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("seed", range(10))
def test_small_masks_with_holes_and_pieces_are_exact(seed):
    found = random_proposals(seed, superpixels=187, count=10)
    for mask, bits, box in zip(found.masks(), found.bits, found.boxes, strict=True):
        whole = joined_polygon(found.label_map, bits, box)
        for rings in (polygons(found.label_map, bits, box), [whole]):
            assert iou(by_pycocotools(rings, found.size), mask) > 0.95


@pytest.mark.parametrize("corner", [(0, 0), (3, 2)])
def test_opencv_fills_a_small_polygon_with_no_extra_rim(corner):
    cells = np.zeros((8, 9), bool)
    cells[corner[0] :, corner[1] :] = True
    cells[-2:, -3:] = False
    mask, arguments = shape(cells)
    assert np.array_equal(by_opencv(joined_polygon(*arguments), mask.shape), mask)


@pytest.mark.parametrize("scale", [1, 5])
def test_a_large_ring_with_an_island_has_few_vertices(scale):
    radius = np.hypot(*np.mgrid[-150:150, -160:160])
    mask, arguments = shape((radius < 30) | ((radius > 60) & (radius < 140)), scale)
    rings, whole = polygons(*arguments), joined_polygon(*arguments)
    assert len(rings) == 2 and len(whole) < 300
    assert iou(by_pycocotools(rings, mask.shape), mask) > 0.98
    assert iou(by_opencv(whole, mask.shape), mask) > 0.97
