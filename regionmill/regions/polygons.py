"""Masks as polygons.

Vertices lie on pixel corners, as in COCO: the pixel (x, y) is the square from (x, y) to
(x + 1, y + 1). Neither COCO's polygons nor YOLO's can have holes, so a hole is joined to the
outline around it by a cut of no width, which an even-odd fill ignores.
"""

import cv2
import numpy as np

from regionmill.regions.bits import unpack
from regionmill.regions.labelmap import LabelMap

_SPECKS = 0.005  # the share of a mask's area that its smallest pieces and holes may cost
_STRAYING = 0.07  # how far an outline may stray, as a share of the mask's area over its perimeter
_MAX_STRAYING = 1.0  # in cells: enough to straighten the label map's stairs
_INSET = 0.05  # pixels


def polygons(label_map: LabelMap, bits: np.ndarray, box: np.ndarray) -> list[np.ndarray]:
    """A polygon, int (k, 2) of x and y, for each piece of the mask of one row of bits."""
    return [_joined(rings) for rings in _pieces(label_map, bits, box)]


def joined_polygon(label_map: LabelMap, bits: np.ndarray, box: np.ndarray) -> np.ndarray:
    """One polygon, float (k, 2), for the whole mask of one row of bits, which is not empty.

    It lies a little inside the pixel corners. OpenCV, with which YOLO's trainers fill it, takes
    each vertex for the pixel that holds it, and would otherwise add a row and a column.
    """
    pieces = _pieces(label_map, bits, box)
    return _joined([_inset(ring) for rings in pieces for ring in rings])


def _pieces(label_map: LabelMap, bits: np.ndarray, box: np.ndarray) -> list[list[np.ndarray]]:
    """For each piece of a mask, largest first: its outline and then its holes, in pixels."""
    part = label_map.within(box)
    if not part.cells.size:
        return []
    rings, parents = _trace(unpack(bits, label_map.count).take(part.cells))

    areas = np.array([cv2.contourArea(ring) for ring in rings])
    area = areas[parents < 0].sum() - areas[parents >= 0].sum()
    smallest_first = np.argsort(areas, kind="stable")
    kept = smallest_first[np.cumsum(areas[smallest_first]) > _SPECKS * area][::-1]

    perimeter = sum(cv2.arcLength(rings[index], closed=True) for index in kept)
    tolerance = min(_STRAYING * area / perimeter, _MAX_STRAYING)
    pieces: dict[int, list[np.ndarray]] = {}
    for index in kept.tolist():  # an outline encloses more than its holes, so it comes first
        columns, rows = _simplified(rings[index], tolerance).T
        ring = np.column_stack([part.x_edges[columns], part.y_edges[rows]]) + box[:2]
        outline = index if parents[index] < 0 else int(parents[index])
        pieces.setdefault(outline, []).append(ring)
    return list(pieces.values())


def _trace(mask: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The outlines and holes along cell corners, and for each hole its outline's index, else -1."""
    # OpenCV traces cell centres. At twice the size, each quarter of a cell stands for one corner.
    doubled = cv2.resize(mask.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = []
    for contour in contours:
        corners = (contour[:, 0] + 1) // 2
        moves_on = (corners != np.roll(corners, 1, axis=0)).any(axis=1)
        rings.append(corners[moves_on])
    return rings, hierarchy[0, :, 3]


def _simplified(ring: np.ndarray, tolerance: float) -> np.ndarray:
    fewer = cv2.approxPolyDP(ring, tolerance, closed=True)[:, 0]
    return fewer if len(fewer) >= 4 else ring


def _inset(ring: np.ndarray) -> np.ndarray:
    """Move each vertex towards the mask, which OpenCV keeps on the same side of every ring."""
    incoming = ring - np.roll(ring, 1, axis=0)
    incoming = incoming / np.maximum(np.hypot(*incoming.T), 1)[:, None]
    dx, dy = (incoming + np.roll(incoming, -1, axis=0)).T
    return ring + _INSET * np.sign(np.column_stack([dy, -dx]))


def _joined(rings: list[np.ndarray]) -> np.ndarray:
    """One closed path: at the nearest vertex it leaves for each further ring, and comes back."""
    path, *others = rings
    for ring in others:
        from scipy.spatial import KDTree  # slow to import, and most masks are one ring

        distances, nearest = KDTree(ring).query(path)
        leave = int(distances.argmin())
        enter = nearest[leave]
        path = np.concatenate([path[: leave + 1], ring[enter:], ring[: enter + 1], path[leave:]])
    return path
