"""The map over tasks, in each place where it can run, and the progress that it shows."""

import os
import signal
import sys
import time

import cloudpickle
import psutil
import pytest

from regionmill import progress
from regionmill.errors import RegionmillError
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.dask_clients import local_client
from regionmill.pipeline.processes import Pool, head_start
from regionmill.pipeline.schedule import map_tasks
from regionmill.pipeline.worker import load_libraries


@pytest.fixture(scope="module", params=["this process", "processes", "dask"])
def cluster(request):
    if request.param == "dask":
        with local_client(1) as client:
            yield Cluster(client=client)
    else:
        yield Cluster(workers=2 if request.param == "processes" else 1)


def mapped(function, count, cluster):
    with progress.Progress("test", 2 * count) as counted:
        results = list(map_tasks(function, range(count), [2] * count, cluster, counted))
    assert counted.done == 2 * count
    return results


def test_results_come_in_order(cluster):
    def square(number):
        time.sleep(0.2 if number == 0 else 0)
        return number**2

    assert mapped(square, 30, cluster) == [number**2 for number in range(30)]


def test_an_error_reaches_the_caller(cluster):
    def refuse(number):
        raise RegionmillError("no such thing")

    with pytest.raises(RegionmillError, match="no such thing"):
        mapped(refuse, 3, cluster)


def test_a_task_whose_process_dies_is_repeated(tmp_path):
    def die_once(number):
        if number == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    assert mapped(die_once, 3, Cluster(workers=2)) == [0, 1, 2]


def test_a_pool_takes_a_process_that_was_started_early_and_the_others_end():
    def children():
        return {child.pid for child in psutil.Process().children()} - before

    before = {child.pid for child in psutil.Process().children()}
    pool = Pool(cloudpickle.dumps(lambda _: os.getpid()), size=1)
    with head_start(2, "os:getpid"):
        early = children()
        with pool.borrow() as process:
            [pid] = process.map([None])
    assert len(early) == 2 and pid in early and children() == {pid}
    pool.close()
    assert not children()


def test_the_head_start_loads_the_libraries():
    """A worker hides any fault of this function, and would only start more slowly."""
    load_libraries()
    assert "regionmill.proposer" in sys.modules


def test_a_short_job_stays_in_this_process():
    assert mapped(lambda _: os.getpid(), 3, Cluster()) == [os.getpid()] * 3


def test_a_log_gets_lines_and_no_bar_and_quiet_gets_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    assert list(progress.track("ab", "reading", unit="tars")) == ["a", "b"]
    logged = capsys.readouterr().err
    assert logged.startswith("reading: 1 of 2 tars, ") and "\r" not in logged
    with progress.shown(False), progress.shown(True):
        list(progress.track("ab", "reading"))
        progress.say("a line")
    assert capsys.readouterr().err == ""
