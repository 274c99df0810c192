import numpy as np
import pytest

from regionmill import RegionmillError
from regionmill.regions import raster
from tests.helpers import random_proposals


@pytest.mark.parametrize("count", [0, 1, 16, 17, 50])
@pytest.mark.parametrize("size", [(11, 17), (37, 53)])
def test_masks_are_the_members_of_each_pixels_superpixel(count, size):
    found = random_proposals(count, size, count=50)[:count]
    expected = found.members[:, found.label_map.pixels()]
    assert np.array_equal(raster.masks(found.label_map, found.bits), expected)


def test_masks_that_cannot_fit_are_refused_with_the_way_out():
    found = random_proposals(size=(400_000, 600_000), count=1000)
    with pytest.raises(RegionmillError, match=r"1,000 masks of 600000x400000.*GiB.*rles\(\)"):
        found.masks()
