"""Superpixels: int32 label maps, numbered from 0, in which each label is one 4-connected piece."""

import cv2
import numpy as np

from regionmill.jit import kernel

_STEPS = 16  # quantisation steps per unit of colour distance
_LEVELS = 4096


def to_lab(image: np.ndarray) -> np.ndarray:
    """RGB uint8 (h, w, 3) to CIELAB planes, float32 (3, h, w), with L from 0 to 100."""
    planes = np.array(cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2Lab)), np.float32)
    planes[0] *= 100 / 255
    planes[1:] -= 128
    return planes


def blur(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Smooth each float32 plane with a Gaussian."""
    smooth = np.empty(planes.shape, np.float32)
    for plane, out in zip(planes, smooth, strict=True):
        cv2.GaussianBlur(plane, (2 * round(3 * sigma) + 1,) * 2, sigma, dst=out)
    return smooth


def felzenszwalb(
    planes: np.ndarray,
    k: float,
    min_area: int,
    most: int = 2000,
    barriers: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    flat: float = 0,
) -> np.ndarray:
    """Graph-based segmentation (Felzenszwalb and Huttenlocher, 2004) of smoothed (c, h, w) planes.

    A larger `k`, in the planes' units, gives larger superpixels. `min_area` grows as far as is
    needed to leave at most `most`, which bounds every later stage's time on noise and texture.
    `barriers` (h, w) are added to the distances of each pixel from its neighbours.
    `weights` (h, w) are what each pixel counts for in an area, so heavy parts are cut more finely.
    Blocks of 2x2 pixels whose distances are all under `flat` start as one, which saves time.
    """
    distances = _pixel_distances(planes)
    if barriers is not None:
        steps = (barriers * (_STEPS / 2)).astype(np.uint16)
        distances[0, :, :-1] += steps[:, :-1] + steps[:, 1:]
        distances[1, :-1] += steps[:-1] + steps[1:]
        for inner in (distances[0, :, :-1], distances[1, :-1]):
            np.minimum(inner, _LEVELS - 2, out=inner)
    areas = np.ones(planes[0].size, np.float32) if weights is None else weights.flatten()
    return _join(distances, areas, k * _STEPS, min_area, most, int(flat * _STEPS))


def slic(lab: np.ndarray, size: float, compactness: float = 10, iterations: int = 4) -> np.ndarray:
    """SLIC (Achanta et al., 2012) on CIELAB planes: superpixels about `size` pixels across.

    A larger `compactness` makes them squarer and less faithful to edges.
    """
    clusters = _cluster(lab, float(size), float(compactness), iterations)
    # A cluster may lie in pieces. With free passage inside clusters and k = 0, joining finds the
    # pieces, and gives each small one to the neighbour that is nearest in colour.
    distances = _pixel_distances(lab)
    distances += 1
    distances[0, :, :-1] *= clusters[:, :-1] != clusters[:, 1:]
    distances[1, :-1] *= clusters[:-1] != clusters[1:]
    areas = np.ones(clusters.size, np.float32)
    return _join(distances, areas, 0.0, int(size * size / 4), np.iinfo(np.uint16).max, 0)


def intersect(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Overlay two label maps. Returns the pieces' map, and each piece's label in either one."""
    width = int(second.max()) + 1
    pairs = first * width + second
    present = np.zeros((int(first.max()) + 1) * width, bool)
    present[pairs] = True
    pieces = np.flatnonzero(present)
    numbers = np.empty(len(present), np.int32)
    numbers[pieces] = np.arange(len(pieces))
    return numbers[pairs], pieces // width, pieces % width


@kernel(fastmath=True)
def _pixel_distances(planes: np.ndarray) -> np.ndarray:
    """Quantised distances (2, h, w) to the right and lower neighbour; _LEVELS where none is."""
    _, height, width = planes.shape
    distances = np.full((2, height, width), _LEVELS, np.uint16)
    squares = np.empty(width, np.float32)
    for down in range(2):
        for y in range(height - down):
            span = width - 1 + down
            squares[:] = 0
            for plane in planes:
                here, there = plane[y], plane[y + down, 1 - down :]
                for x in range(span):
                    squares[x] += (here[x] - there[x]) ** 2
            out = distances[down, y]
            for x in range(span):
                out[x] = min(np.int32(np.sqrt(squares[x]) * np.float32(_STEPS)), _LEVELS - 2)
    return distances


@kernel(inline="always")
def _root(parents: np.ndarray, node: np.uint32) -> np.uint32:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _rising_order(distances: np.ndarray) -> np.ndarray:
    """Counting sort of the pixel pairs, each given as 2 * pixel + (1 if it leads down)."""
    starts = np.zeros(_LEVELS + 3, np.uint32)
    for distance in distances.ravel():
        if distance < _LEVELS:
            starts[distance + 1] += 1
    for level in range(_LEVELS + 2):
        starts[level + 1] += starts[level]
    order = np.empty(starts[_LEVELS], np.uint32)
    for pixel in range(distances.shape[1]):
        for down in range(2):
            distance = distances[down, pixel]
            if distance < _LEVELS:
                order[starts[distance]] = 2 * pixel + down
                starts[distance] += 1
    return order


@kernel
def _join_flat_blocks(
    distances: np.ndarray, flat: int, parents: np.ndarray, areas: np.ndarray, limits: np.ndarray
) -> int:
    """Join each flat 2x2 block, drop the pairs that it makes needless, and count the joins."""
    _, height, width = distances.shape
    right, down = distances[0], distances[1]
    joins = 0
    for y in range(0, height - 1, 2):
        for x in range(0, width - 1, 2):
            contrast = max(right[y, x], right[y + 1, x], down[y, x], down[y, x + 1])
            if contrast >= flat:
                continue
            corner = y * width + x
            for pixel in (corner + 1, corner + width, corner + width + 1):
                parents[pixel] = corner
                areas[corner] += areas[pixel]
            limits[corner] = contrast + limits[corner] / areas[corner]
            joins += 3
            right[y, x] = right[y + 1, x] = down[y, x] = down[y, x + 1] = _LEVELS
            # Between two such blocks, one pair of pixels says as much as two.
            if x and parents[corner - 1] != corner - 1:
                right[y + 1, x - 1] = _LEVELS
            if y and parents[corner - width] != corner - width:
                down[y - 1, x + 1] = _LEVELS
    return joins


@kernel
def _join(
    distances: np.ndarray, areas: np.ndarray, k: float, min_area: int, most: int, flat: int
) -> np.ndarray:
    """Join pixels in order of rising `distances` (2, h, w), by union-find; return the labels."""
    _, height, width = distances.shape
    count = height * width
    parents = np.empty(count, np.uint32)
    for pixel in range(count):
        parents[pixel] = pixel
    limits = np.full(count, k, np.float32)
    if flat:
        count -= _join_flat_blocks(distances, flat, parents, areas, limits)
    by_pixel = distances.reshape(2, len(parents))
    order = _rising_order(by_pixel)
    by_contrast = True
    while True:  # one pass by contrast, then passes by area, each over the pairs still apart
        apart = 0
        for pair in order:
            here, down = np.uint32(pair >> 1), np.uint32(pair & 1)
            a = _root(parents, here)
            b = _root(parents, np.uint32(here + 1 + down * (width - 1)))
            if a == b:
                continue
            distance = np.float32(by_pixel[down, here])
            if by_contrast:
                joins = distance <= min(limits[a], limits[b])
            else:
                joins = min(areas[a], areas[b]) < min_area
            if joins:
                a, b = (a, b) if areas[a] >= areas[b] else (b, a)
                parents[b] = a
                areas[a] += areas[b]
                limits[a] = distance + np.float32(k) / areas[a]
                count -= 1
            else:
                order[apart] = pair
                apart += 1
        order = order[:apart]
        if not by_contrast:
            if count <= most:
                break
            min_area += min_area // 6 + 1
        by_contrast = False
    numbers = np.full(len(parents), -1, np.int32)
    labels = np.empty(len(parents), np.int32)
    count = 0
    for pixel in range(len(parents)):
        root = _root(parents, np.uint32(pixel))
        if numbers[root] < 0:
            numbers[root] = count
            count += 1
        labels[pixel] = numbers[root]
    return labels.reshape(height, width)


@kernel(fastmath=True)
def _cluster(lab: np.ndarray, size: float, compactness: float, iterations: int) -> np.ndarray:
    """SLIC's k-means: return each pixel's cluster, (h, w). A cluster may lie in pieces."""
    _, height, width = lab.shape
    rows, cols = max(1, int(height / size + 0.5)), max(1, int(width / size + 0.5))
    clusters = np.empty((height, width), np.int32)
    for y in range(height):
        for column in range(width):
            clusters[y, column] = y * rows // height * cols + column * cols // width
    reach_y, reach_x = height / rows, width / cols
    spatial = np.float32((compactness / size) ** 2)
    nearest = np.empty((height, width), np.float32)
    for _ in range(iterations):
        totals = _totals(lab, clusters, rows * cols)
        nearest[:] = 1e30
        for cluster in range(rows * cols):
            total = totals[cluster]
            if total[5] == 0:
                continue
            share = np.float32(1) / total[5]
            light, green, blue = total[0] * share, total[1] * share, total[2] * share
            cy, cx = total[3] * share, total[4] * share
            # Whole vectors: a remainder loop would cost more than the extra pixels do.
            span = min(width, (int(2 * reach_x) + 7) // 8 * 8)
            x0 = min(max(0, int(cx + 1 - span / 2)), width - span)
            for y in range(max(0, int(cy - reach_y)), min(height, int(cy + reach_y) + 1)):
                dy = np.float32(y) - cy
                for step in range(span):
                    x = np.uint64(x0 + step)
                    dx = np.float32(np.int32(x)) - cx
                    distance = spatial * (dy * dy + dx * dx) + (lab[0, y, x] - light) ** 2
                    distance += (lab[1, y, x] - green) ** 2 + (lab[2, y, x] - blue) ** 2
                    closer = distance < nearest[y, x]
                    nearest[y, x] = distance if closer else nearest[y, x]
                    clusters[y, x] = np.int32(cluster) if closer else clusters[y, x]
    return clusters


@kernel
def _totals(lab: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """Sums of L, a, b, y, x and 1 over each cluster."""
    totals = np.zeros((count, 6), np.float32)
    height, width = clusters.shape
    for y in range(height):
        x = 0
        while x < width:
            cluster, start = clusters[y, x], x
            light = green = blue = np.float32(0)
            while x < width and clusters[y, x] == cluster:
                light, green, blue = light + lab[0, y, x], green + lab[1, y, x], blue + lab[2, y, x]
                x += 1
            run = x - start
            totals[cluster, 0] += light
            totals[cluster, 1] += green
            totals[cluster, 2] += blue
            totals[cluster, 3] += run * y
            totals[cluster, 4] += run * (start + x - 1) / 2
            totals[cluster, 5] += run
    return totals
