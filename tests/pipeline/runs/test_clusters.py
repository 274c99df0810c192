"""Our local cluster's safety, and runs on a user's cluster."""

import os
import ssl
import urllib.error
import urllib.request
from contextlib import suppress

import psutil
import pytest
from distributed import Client, Security

import regionmill
from regionmill.errors import RegionmillError
from regionmill.pipeline import old_cluster as cluster
from regionmill.pipeline.job import Job
from tests.scripted import PATIENCE, finished, started, wait_until
from tests.servers import DaskServers
from tests.stores import contents


def listening():
    me, sockets = psutil.Process(), []
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.Error):  # an earlier test's may be ending
            sockets += process.net_connections()
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


def test_the_local_cluster_stays_on_loopback_and_takes_only_its_own_key():
    before, environment = listening(), dict(os.environ)
    with cluster.local_client(1) as client:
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


def test_a_users_client_is_left_open_and_clean_and_each_worker_got_the_method_once(
    execute, store, undisturbed, monkeypatch
):
    monkeypatch.setattr("distributed.utils._get_ip", lambda *_, **__: pytest.fail("probed outside"))
    setup, received = Job.setup, []
    monkeypatch.setattr(Job, "setup", lambda job, worker: (received.append(1), setup(job, worker)))
    children = psutil.Process().children()
    with cluster.local_client(2, processes=False) as client:
        execute(client=client)
        assert len(received) == 2
        assert set(psutil.Process().children()) <= set(children)
        assert client.submit(abs, -1).result() == 1
    assert contents(store) == undisturbed.store


def test_a_worker_that_cannot_read_the_source_is_named_before_any_work(
    execute, own_images, script, monkeypatch
):
    setup = Job.setup

    def lose_the_mount(job, worker):
        (own_images / "000.png").unlink()
        setup(job, worker)

    monkeypatch.setattr(Job, "setup", lose_the_mount)
    with pytest.raises(RegionmillError, match=r"worker tls://127.* cannot read .*000\.png"):
        execute(own_images)
    assert script.calls() == []


def test_a_worker_that_cannot_see_the_store_is_named(execute, store, monkeypatch):
    setup = Job.setup

    def look_elsewhere(job, worker):
        job.shards = type(job.shards)(f"{store}-elsewhere", job.shards.manifest)
        setup(job, worker)

    monkeypatch.setattr(Job, "setup", look_elsewhere)
    with pytest.raises(RegionmillError, match=r"worker tls://127.* cannot reach the store"):
        execute()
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
        with cluster.connect(dask.address, None, ca_file, cert, key) as client:
            client.wait_for_workers(1, PATIENCE)
            monkeypatch.setattr(regionmill, "__version__", "99.0")
            with pytest.raises(RegionmillError, match=r"worker tls://.* install regionmill 99\.0"):
                execute(client=client)
