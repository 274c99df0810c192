"""Search a large image window by window."""

from collections.abc import Callable

import cv2
import numpy as np

from regionmill.methods import DEFAULT_RESOLUTION
from regionmill.regions.bits import bounds
from regionmill.regions.labelmap import LabelMap
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.scoring import Scored
from regionmill.tasks.learned.stitching import Searched, joined, stitched
from regionmill.tasks.learned.tiling import WHOLE_UP_TO, Window, levels, scale_over_default
from regionmill.tasks.recipe import WORKING_PIXELS, Model

Search = Callable[[np.ndarray, Model, Budget, float], Scored]

MAX_LABELS = 65_535  # a label map is uint16
KEPT_OF_WINDOW, KEPT_OF_WHOLE = 500, 1000


def search_windows(image: np.ndarray, model: Model, search: Search) -> Scored:
    """Apply `search` to each window of an RGB uint8 (h, w, 3) image, and join the results."""
    size = image.shape[0], image.shape[1]
    scale = scale_over_default(size)
    if scale <= WHOLE_UP_TO:
        return search(image, model, Budget.of(model, round(scale * DEFAULT_RESOLUTION)), 1)

    found = []
    pyramid = levels(size)
    for windows in pyramid:
        height, width = windows[0].level
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        limit = KEPT_OF_WHOLE if windows is pyramid[-1] else KEPT_OF_WINDOW
        for window in windows:
            budget = _budget(model, window, len(windows))
            coverage = window.area / (height * width)
            regions = search(window.crop(image), model, budget, coverage)
            found.append(Searched(window, _best_owned(window, regions, limit)))
    finest = found[: len(pyramid[0])]
    return joined(found, stitched(finest))


def _budget(model: Model, window: Window, windows: int) -> Budget:
    """Spend on a window in proportion to its size, with room in the map for all its level."""
    scale = np.clip((window.area / WORKING_PIXELS) ** 0.5, 0.5, 1) if windows > 1 else 1
    budget = Budget.of(model, round(scale * DEFAULT_RESOLUTION))
    return budget._replace(superpixels=min(budget.superpixels, MAX_LABELS // windows))


def _best_owned(window: Window, regions: Scored, limit: int) -> Scored:
    """Keep the best `limit` of the regions that belong to this window and to no other."""
    label_map = LabelMap.stretched(regions.labels, regions.labels.shape)
    owned = regions.subset(window.owns(bounds(regions.bits, label_map.boxes)))
    order, _ = owned.order(limit)
    return owned.subset(order)
