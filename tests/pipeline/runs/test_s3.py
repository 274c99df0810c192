"""Sources and stores on a real S3 server. Every client runs in a process of its own."""

import json
import os
import shutil
import subprocess
import tarfile
import uuid

import pytest

from tests.scripted import PATIENCE, finished, started, wait_until
from tests.servers import ACCESS_KEY, SECRET_KEY, DaskServers, S3Server
from tests.stores import contents, results_in


@pytest.fixture(scope="module")
def s3(tmp_path_factory, images):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    try:
        server.start().python(f"fs.put({f'{images}/'!r}, 'bucket/images', recursive=True)")
        yield server
    finally:
        server.kill()


def downloaded(server, name, folder):
    server.python(f"fs.get('bucket/{name}/', {str(folder)!r}, recursive=True)")
    return contents(folder)


def but_the_root(store):
    """Stores of the same images in two places differ in the root that they name."""
    root = json.loads(store["zarr.json"])
    del root["attributes"]["regionmill"]["origin"]["root"]
    return store | {"zarr.json": root, "revisions/1.zip": None}


def test_the_server_restarts_during_a_run(s3, script, undisturbed, tmp_path):
    gate, environment = script.order(20, "wait"), os.environ | s3.environment
    places = "s3://bucket/images", "s3://bucket/s.zarr", "--coco", "s3://bucket/rle"
    with started(script.command("run", *places, "--workers", 1), env=environment) as run:
        script.reached(20)
        s3.kill()
        gate.unlink()
        s3.start()
        output = run.communicate(timeout=PATIENCE)[0]
        assert run.returncode == 0 and "48 done, 0 failed" in output, output
    store = downloaded(s3, "s.zarr", tmp_path / "store")
    assert but_the_root(store) == but_the_root(undisturbed.store)
    downloaded(s3, "rle", tmp_path / "rle")
    assert results_in(tmp_path / "rle") == undisturbed.rles
    written = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*.json"))
    assert not any(secret in f"{written}{output}" for secret in (ACCESS_KEY, SECRET_KEY))

    s3.python(f"""
import multiprocessing, regionmill
from regionmill.pipeline.status import status
store, local = regionmill.open("s3://bucket/s.zarr"), regionmill.open({str(undisturbed.path)!r})
assert store["031.png"] == local[31] and store.image_bytes(31) == local.image_bytes(31)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(store.__getitem__, [7]) == local[7]
fs.pipe_file("bucket/s.zarr/bits/c.2.0", b"damaged")
state = status(store, verify=True)
assert (list(state["damaged"]), state["remaining"]) == (["2"], 3), state
""")


def test_wrong_credentials_get_one_line_without_them(s3, script):
    wrong = {"AWS_ACCESS_KEY_ID": "another-test-key", "AWS_SECRET_ACCESS_KEY": "another-secret"}
    command = script.command("run", "s3://bucket/images", "s3://bucket/refused.zarr")
    code, output = finished(command, env=os.environ | s3.environment | wrong)
    assert code == 2 and output.startswith("regionmill: s3://bucket/refused.zarr")
    assert output.count("\n") == 1 and "another" not in output


@pytest.fixture
def hosts():
    """Command prefixes for three hosts, 10.99.0.1 to .3, that reach each other and nothing else."""
    names = [f"regionmill-{uuid.uuid4().hex[:8]}" for _ in range(3)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("needs to make network namespaces")
    steps = [f"-n {names[0]} link add switch up type bridge"]
    steps += [f"-n {names[0]} address add 10.99.0.1/24 dev switch"]
    for number, name in enumerate(names[1:], 2):
        steps += [
            f"netns add {name}",
            f"-n {names[0]} link add port{number} type veth peer name eth0 netns {name}",
            f"-n {names[0]} link set port{number} master switch up",
            f"-n {name} address add 10.99.0.{number}/24 dev eth0",
            f"-n {name} link set eth0 up",
        ]
    try:
        for step in steps + [f"-n {name} link set lo up" for name in names]:
            if subprocess.run(["ip", *step.split()]).returncode:
                pytest.skip("needs bridges and veth pairs")
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_tars_across_hosts_that_share_only_s3(hosts, script, images, undisturbed, tmp_path):
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        for path in sorted(images.iterdir()):
            archive.add(path, path.name)
    server, gate = S3Server(tmp_path / "s3", "10.99.0.1", hosts[0]), script.order(0, "wait")
    try:
        server.start().python(f"fs.put_file({str(tmp_path / 'all.tar')!r}, 'bucket/all.tar')")
        (tmp_path / "all.tar").unlink()
        with DaskServers(tmp_path, "10.99.0.1", hosts[0]) as dask:
            workers = {
                dask.worker(1, f"10.99.0.{n}", hosts[n - 1], server.environment).pid for n in (2, 3)
            }
            command = script.command("run", "s3://bucket/all.tar", "s3://bucket/s", *dask.flags)
            with started([*hosts[0], *command], env=os.environ | server.environment) as run:
                # One worker is held, so the other must take part.
                wait_until(lambda: script.workers() == workers)
                gate.unlink()
                output = run.communicate(timeout=PATIENCE)[0]
                assert run.returncode == 0, output
        store = downloaded(server, "s", tmp_path / "store")
    finally:
        server.kill()
    for name, data in undisturbed.store.items():
        assert not name.startswith(("boxes/", "labels/", "bits/", "info/")) or store[name] == data


def test_an_update_and_a_merge(s3, script, images):
    def command(*arguments):
        return finished(script.command(*arguments), env=os.environ | s3.environment)

    s3.python(f"""
for name in ("000", "001", "002"):
    fs.put_file(f"{images}/{{name}}.png", f"bucket/weekly/{{name}}.png")
""")
    run = "run", "s3://bucket/weekly", "s3://bucket/weekly.zarr", "--workers=1"
    assert command(*run)[0] == 0
    s3.python(f"""
fs.put_file("{images}/009.png", "bucket/weekly/001.png")
fs.mv("bucket/weekly/002.png", "bucket/weekly/new.png")
""")
    script.forget()
    code, output = command(*run, "--update")
    assert code == 0 and "1 added (new.png), 1 changed (001.png), 1 removed (002.png)" in output
    assert sorted(script.calls()) == [2, 9]
    code, output = command("merge", "s3://bucket/weekly.zarr", "s3://bucket/compact.zarr")
    assert code == 0 and "3 images: 3 done" in output
