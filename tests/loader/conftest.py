import pytest

from regionmill.storage.sources import open_source
from tests.loader.pictures import write_tree
from tests.stores import store_from


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loader")
    return store_from(folder / "s.zarr", open_source(write_tree(folder / "images")), shard_size=3)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")
