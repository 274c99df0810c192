import numpy as np
import pytest

from regionmill.regions import raster
from tests.helpers import random_proposals


@pytest.mark.parametrize("count", [0, 1, 16, 17, 50])
@pytest.mark.parametrize("size", [(11, 17), (37, 53)])
def test_masks_are_the_members_of_each_pixels_superpixel(count, size):
    found = random_proposals(count, size, count=50)[:count]
    expected = found.members[:, found.label_map.pixels()]
    assert np.array_equal(raster.masks(found.label_map, found.bits), expected)
