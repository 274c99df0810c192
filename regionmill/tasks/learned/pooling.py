"""From pixels and feature grids to values for each superpixel and each boundary."""

import numpy as np

from regionmill.jit import kernel

POINTS = 4  # at which a superpixel reads a feature grid


@kernel(fastmath=True)
def scan_superpixels(
    labels: np.ndarray, lab: np.ndarray, areas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Measure n superpixels in one pass over the runs of `labels` (h, w).

    Returns the sums (n, 6) of L, a and b and of their squares; the boxes (n, 4); and (n, POINTS, 2)
    places that divide each one's pixels evenly, which unlike its centre always lie inside it.
    """
    height, width = labels.shape
    colours = np.zeros((len(areas), 6))
    boxes = np.zeros((len(areas), 4), np.int32)
    points = np.zeros((len(areas), POINTS, 2), np.float32)
    seen, placed = np.zeros(len(areas), np.int64), np.zeros(len(areas), np.int64)
    for y in range(height):
        stop = 0
        while stop < width:
            label, start = labels[y, stop], stop
            light = green = blue = light2 = green2 = blue2 = 0.0
            while stop < width and labels[y, stop] == label:
                l_, a_, b_ = lab[0, y, stop], lab[1, y, stop], lab[2, y, stop]
                light, green, blue = light + l_, green + a_, blue + b_
                light2, green2, blue2 = light2 + l_ * l_, green2 + a_ * a_, blue2 + b_ * b_
                stop += 1
            for k, total in enumerate((light, green, blue, light2, green2, blue2)):
                colours[label, k] += total

            if not seen[label]:
                boxes[label, 0], boxes[label, 1] = start, y
            boxes[label, 0] = min(boxes[label, 0], start)
            boxes[label, 2] = max(boxes[label, 2], stop)
            boxes[label, 3] = y + 1

            seen[label] += stop - start
            while (placed[label] + 0.5) * areas[label] <= seen[label] * POINTS:
                overshoot = seen[label] - (placed[label] + 0.5) * areas[label] / POINTS
                points[label, placed[label], 0] = stop - overshoot
                points[label, placed[label], 1] = y + 0.5
                placed[label] += 1
    return colours, boxes, points


@kernel(fastmath=True)
def sample_grid(grid: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The mean of (rows, cols, d) over each superpixel's points, given as shares of the image."""
    rows, cols, depth = grid.shape
    out = np.zeros((len(points), depth), np.float32)
    for node in range(len(points)):
        for point in range(POINTS):
            x = min(max(points[node, point, 0] * cols - 0.5, 0), cols - 1)
            y = min(max(points[node, point, 1] * rows - 0.5, 0), rows - 1)
            for corner in range(4):
                col, row = int(x) + (corner & 1), int(y) + (corner >> 1)
                weight = np.float32((1 - abs(x - col)) * (1 - abs(y - row)) / POINTS)
                cell = grid[min(row, rows - 1), min(col, cols - 1)]
                for k in range(depth):
                    out[node, k] += weight * cell[k]
    return out


@kernel(fastmath=True)
def along_edges(
    pixels: np.ndarray, edges: np.ndarray, count: int, contours: np.ndarray, lab: np.ndarray
) -> np.ndarray:
    """Sums along each edge of the two contour probabilities and of the step in colour."""
    contours, lab = contours.reshape(-1, 2), lab.reshape(3, -1)
    totals = np.zeros((count, 3), np.float32)
    for crack in range(len(edges)):
        here, there, edge = pixels[crack, 0], pixels[crack, 1], edges[crack]
        for k in range(2):
            totals[edge, k] += (contours[here, k] + contours[there, k]) / 2
        step = np.float32(0)
        for k in range(3):
            step += (lab[k, here] - lab[k, there]) ** 2
        totals[edge, 2] += np.sqrt(step)
    return totals
