"""One small corpus, and an undisturbed run's result to compare every disturbed one with."""

import shutil
from types import SimpleNamespace

import pytest

import regionmill
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.plan import RunOptions
from regionmill.pipeline.run import run_source
from regionmill.proposer import Proposer
from regionmill.storage.sources import open_source
from tests.scripted import Script, ScriptedProposer, numbered_images
from tests.stores import contents, results_in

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
    source = open_source(images)
    run_source(proposer, source, str(store), RunOptions(), Cluster(1), rle_folder=str(rles))
    return SimpleNamespace(path=store, store=contents(store), rles=results_in(rles))


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path / "script")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def run(script, monkeypatch):
    """`regionmill.run` with the scripted method, by default on one worker."""
    monkeypatch.setattr("regionmill.pipeline.cluster.usable_cores", lambda: 1)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the command would keep pytest's
    monkeypatch.setattr(Proposer, "load", lambda s: ScriptedProposer(script.folder, **s.as_dict()))
    return regionmill.run


@pytest.fixture
def execute(run, images, store):
    """That, into `store`."""
    return lambda source=images, **options: run(source, store, **options)
