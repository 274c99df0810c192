import numpy as np
import pytest

from regionmill.regions.bits import unpack
from regionmill.regions.compaction import compacted
from tests.helpers import random_proposals


@pytest.mark.parametrize("count", [0, 1, 3, 6, 64, 130])
@pytest.mark.parametrize("superpixels", [1, 8, 150])
def test_the_same_masks_with_the_fewest_labels(count, superpixels):
    proposals = random_proposals(count, superpixels=superpixels, count=count)
    cells, bits = compacted(proposals.label_map, proposals.bits)
    labels = int(cells.max()) + 1
    assert np.array_equal(
        unpack(bits, labels)[:, cells], proposals.members[:, proposals.label_map.cells]
    )
    assert labels == len({column.tobytes() for column in proposals.members.T})
    assert bits.shape[1] == -(-labels // 8)
