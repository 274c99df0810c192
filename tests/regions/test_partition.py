import numpy as np
import pytest

from regionmill import Proposals, RegionmillError
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from tests.helpers import random_proposals


def strips(*spans):
    """Proposals that each cover a range of a 1x20 image."""
    members = np.array([[start <= x < stop for x in range(20)] for start, stop in spans])
    label_map = LabelMap.stretched(np.arange(20)[None], (1, 20))
    return Proposals(label_map, pack(members), -np.arange(len(spans)))


def drawn(proposals, n):
    return "".join(map(str, proposals.partition(n)[0]))


def test_regions_follow_the_best_proposals_and_zero_is_the_rest():
    proposals = strips((0, 4), (10, 16), (5, 8))
    assert drawn(proposals, 4) == "11110333002222220000"
    assert drawn(proposals, 3) == "11110000002222220000"
    assert drawn(proposals, 1) == "0" * 20


def test_a_part_lies_on_top_of_its_whole_in_either_order():
    assert drawn(strips((0, 10), (2, 5)), 9) == "11222111110000000000"
    assert drawn(strips((2, 5), (0, 10)), 9) == "22111222220000000000"


def test_near_twins_and_the_whole_image_use_up_no_region():
    proposals = strips((0, 20), (0, 10), (0, 9), (0, 11), (0, 10), (15, 18))
    assert drawn(proposals, 3) == "11111111110000022200"


@pytest.mark.parametrize("seed", range(20))
def test_each_region_is_most_of_one_proposal(seed):
    proposals = random_proposals(seed, superpixels=60, count=200)
    n = [2, 5, 16, 300][seed % 4]
    regions, masks = proposals.partition(n), proposals.masks()
    assert regions.shape == proposals.size
    assert regions.dtype == (np.uint8 if n <= 256 else np.uint16)
    assert 1 <= regions.max() < n
    for region in range(1, regions.max() + 1):
        inside = regions == region
        assert (masks[:, inside].all(axis=1) & (2 * inside.sum() >= proposals.areas)).any()


def test_no_proposals_give_one_region_and_no_regions_are_refused():
    assert not random_proposals()[:0].partition(5).any()
    with pytest.raises(RegionmillError, match="not 0"):
        random_proposals().partition(0)
