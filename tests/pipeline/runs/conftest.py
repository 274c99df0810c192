"""One small corpus, and an undisturbed run's result to compare every disturbed one with."""

import shutil
from types import SimpleNamespace

import pytest

from regionmill.pipeline.old_cluster import Cluster
from regionmill.pipeline.execution import Execution
from regionmill.storage.sources import open_source
from tests.scripted import Script, ScriptedProposer, numbered_images
from tests.stores import contents

COUNT = 48  # 16 shards of 3


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return numbered_images(tmp_path_factory.mktemp("images"), COUNT)


@pytest.fixture
def own_images(images, tmp_path):
    """A copy that the test may change."""
    return shutil.copytree(images, tmp_path / "images")


@pytest.fixture(scope="session")
def undisturbed(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    proposer = ScriptedProposer(Script(folder / "script").folder)
    store, rles = folder / "s.zarr", folder / "rle"
    Execution(proposer, open_source(images), str(store), rle_folder=str(rles), progress=False).run()
    return SimpleNamespace(path=store, store=contents(store), rles=contents(rles))


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path / "script")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def execute(script, images, store, monkeypatch):
    """Run the scripted method from this process, by default on one worker."""
    monkeypatch.setattr("regionmill.pipeline.old_cluster.usable_cores", lambda: 1)

    def execute(source=images, client=None, **options):
        proposer, cluster = ScriptedProposer(script.folder), Cluster(client=client)
        return Execution(proposer, open_source(source), str(store), cluster, **options).run()

    return execute
