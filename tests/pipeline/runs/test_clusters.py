"""Our local cluster's safety, and runs on a user's cluster."""

import logging
import os
import ssl
import urllib.error
import urllib.request
from contextlib import suppress

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Security
from distributed.comm import CommClosedError

import regionmill
from regionmill.errors import RegionmillError
from regionmill.pipeline import dask_clients
from regionmill.pipeline.status import status
from regionmill.pipeline.worker import ShardSearch
from tests.scripted import PATIENCE, finished, started, wait_until
from tests.servers import DaskServers
from tests.stores import contents, results_in


def listening():
    me, sockets = psutil.Process(), []
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.Error):  # an earlier test's may be ending
            sockets += process.net_connections()
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


def test_the_local_cluster_stays_on_loopback_and_takes_only_its_own_key():
    before, environment = listening(), dict(os.environ)
    with dask_clients.local_client(1) as client:
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        address = client.scheduler.address
        assert all(each.startswith("tls://") for each in (address, *client.nthreads()))
        assert client.security.get_listen_args("scheduler")["ssl_context"].verify_mode == (
            ssl.CERT_REQUIRED
        )
        with pytest.raises((OSError, RuntimeError)):
            Client(address, security=Security.temporary(), timeout=1, set_as_default=False)
        page = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/json/identity.json"
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page)
    assert dict(os.environ) == environment


@pytest.fixture
def client():
    """Dask workers that are threads of this process, so that a test can patch them."""
    where = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(
            n_workers=2, processes=False, security=True, dashboard_address=None, **where
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_users_client_is_left_open_and_clean_and_each_worker_got_the_method_once(
    execute, client, store, undisturbed, monkeypatch, tmp_path
):
    start, received = ShardSearch.open, []
    monkeypatch.setattr(ShardSearch, "open", lambda *args: (received.append(1), start(*args)))
    children = psutil.Process().children()
    summary = execute(client=client, coco=tmp_path / "rle")
    assert len(received) == 2
    assert set(psutil.Process().children()) <= set(children)
    assert contents(store) == undisturbed.store
    assert results_in(tmp_path / "rle") == undisturbed.rles
    assert summary.store.versions()["numpy"] == [np.__version__]
    (store / "bits/c.3.0").unlink()
    assert list(status(summary.store, verify=True, client=client)["damaged"]) == ["3"]


def test_many_workers_get_a_local_cluster(execute, script, store, undisturbed, monkeypatch, capfd):
    monkeypatch.setattr("regionmill.pipeline.run.MAX_CHILDREN", 0)
    monkeypatch.setattr("regionmill.pipeline.run._SMALL_RUN", 0)
    execute()
    assert os.getpid() not in script.workers()
    assert contents(store) == undisturbed.store
    assert "Traceback" not in capfd.readouterr().err


def test_a_closed_connection_is_not_logged_and_other_errors_are(caplog):
    dask_clients.hide_closed_connections()
    logger = logging.getLogger("tornado.application")
    logger.error("closed", exc_info=CommClosedError("in <TLS (closed)>"))
    logger.error("other", exc_info=ValueError())
    assert caplog.messages == ["other"]


def test_a_worker_that_cannot_read_the_source_is_named_before_any_work(
    execute, client, own_images, script, monkeypatch
):
    start = ShardSearch.open

    def lose_the_mount(search, cores):
        (own_images / "000.png").unlink(missing_ok=True)
        start(search, cores)

    monkeypatch.setattr(ShardSearch, "open", lose_the_mount)
    with pytest.raises(RegionmillError, match=r"worker tls://127.* cannot read .*000\.png"):
        execute(own_images, client=client)
    assert script.calls() == []


def test_a_worker_that_cannot_see_the_store_is_named(execute, client, store, monkeypatch):
    start = ShardSearch.open

    def look_elsewhere(search, cores):
        search.log_file = search.log_file.replace(str(store), f"{store}-elsewhere")
        start(search, cores)

    monkeypatch.setattr(ShardSearch, "open", look_elsewhere)
    with pytest.raises(RegionmillError, match=r"worker tls://127.* cannot reach the store"):
        execute(client=client)
    assert not os.path.exists(f"{store}-elsewhere")


def test_workers_join_late_with_threads_and_leave_and_the_scheduler_is_killed(
    script, images, store, undisturbed, execute, tmp_path
):
    gates = [script.order(number, "wait") for number in (10, 47)]
    with (
        DaskServers(tmp_path) as dask,
        started(script.command("run", images, store, *dask.flags)) as run,
    ):
        wait_until(lambda: list(store.glob("runs/*/zarr.json")))
        first = dask.worker(threads=2)
        script.reached(10)
        first.kill()
        gates[0].unlink()
        dask.worker(threads=2)
        wait_until(lambda: len(regionmill.open(store).shards.marked()) == 15)
        dask.scheduler.kill()
        output = run.communicate(timeout=PATIENCE)[0]
        assert run.returncode == 2 and "lost the scheduler" in output
        assert "Traceback" not in output, output
    gates[1].unlink()
    assert execute().tried == 3
    assert contents(store) == undisturbed.store


def test_a_tls_scheduler_needs_credentials_and_the_same_version(
    script, images, store, execute, tmp_path, monkeypatch
):
    with DaskServers(tmp_path) as dask:
        code, output = finished(script.command("run", images, store, "--scheduler", dask.address))
        assert code == 2 and "--tls-ca-file" in output and output.count("\n") == 1
        dask.worker()
        ca_file, cert, key = map(str, dask.tls[1::2])
        with dask_clients.connect(dask.address, None, ca_file, cert, key) as client:
            client.wait_for_workers(1, PATIENCE)
            monkeypatch.setattr(regionmill, "__version__", "99.0")
            with pytest.raises(RegionmillError, match=r"worker tls://.* install regionmill 99\.0"):
                execute(client=client)
