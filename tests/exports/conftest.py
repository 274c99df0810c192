import pytest

from tests.exports.helpers import KEYS
from tests.helpers import random_proposals
from tests.stores import store_of


@pytest.fixture
def store(tmp_path):
    results = [random_proposals(seed, count=5 + seed) for seed in range(len(KEYS))]
    results[2] = "truncated file"
    return store_of(tmp_path / "s.zarr", results, KEYS, shard_size=2)
