"""The steps of `Proposals.filter`. None reads a stored image's masks unless it needs them."""

import math

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.regions.filters import Filters
from regionmill.regions.ranked import RankedRegions
from regionmill.regions.suppression import suppress_boxes, suppress_masks


def object_confidences(regions: RankedRegions) -> np.ndarray:
    """Return each region's objectness, or its predicted IoU where the method gave none."""
    if np.isnan(regions.objectness).any():
        return _predicted_iou(regions, needed_by="objects")
    return regions.objectness


def within_limits(regions: RankedRegions, filters: Filters) -> np.ndarray:
    """Return whether each region meets the limits on its area, side and predicted IoU."""
    passed = np.ones(len(regions), bool)
    image_area = math.prod(regions.size)
    if filters.min_area is not None:
        unit = image_area if filters.min_area < 1 else 1
        passed &= regions.areas >= filters.min_area * unit
    if filters.max_area is not None:
        unit = image_area if filters.max_area <= 1 else 1
        passed &= regions.areas <= filters.max_area * unit
    if filters.min_side is not None:
        sides = regions.boxes[:, 2:] - regions.boxes[:, :2]
        passed &= sides.min(axis=1) >= filters.min_side
    if filters.min_predicted_iou is not None:
        predicted = _predicted_iou(regions, needed_by="min_predicted_iou")
        passed &= predicted >= filters.min_predicted_iou
    return passed


def unsuppressed(regions: RankedRegions, filters: Filters, top_k: int | None) -> np.ndarray:
    """Return the indices of the first `top_k` regions that survive `mask_nms` and `box_nms`."""
    limit = len(regions) if top_k is None else min(top_k, len(regions))
    box_iou = 1.0 if filters.box_nms is None else float(filters.box_nms)
    if filters.mask_nms is not None:
        mask_iou = float(filters.mask_nms)
        areas = regions.label_map.areas
        return suppress_masks(regions.boxes, regions.bits, areas, mask_iou, box_iou, limit)
    if filters.box_nms is not None:
        return suppress_boxes(regions.boxes, box_iou, limit)
    return np.arange(limit)


def _predicted_iou(regions: RankedRegions, needed_by: str) -> np.ndarray:
    if np.isnan(regions.predicted_iou).any():
        raise RegionmillError(f"{needed_by}: these proposals' method predicts no IoU")
    return regions.predicted_iou
