"""Each fault ends with the very bytes of an undisturbed run."""

import errno
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import regionmill
from regionmill.errors import RegionmillError
from regionmill.pipeline.dask_clients import local_client
from regionmill.pipeline.status import status
from regionmill.storage import files
from regionmill.storage.sources import Origin
from regionmill.storage.store.image import NoProposals
from tests.scripted import PATIENCE, die_while_writing, finished, started, survivors, wait_until
from tests.stores import contents, results_in


def unfinished_images(store):
    return [position for position, done in enumerate(regionmill.open(store).statuses()) if not done]


@pytest.mark.parametrize("stop", ["ctrl-c", "sigterm", "sigkill"])
def test_a_stopped_client_leaves_nothing_behind_and_the_rerun_does_only_the_rest(
    script, images, store, undisturbed, execute, tmp_path, stop
):
    gate, rles = script.order(40, "wait"), tmp_path / "rle"
    with started(script.command("run", images, store, "--workers", 2, "--coco", rles)) as run:
        script.reached(40)
        wait_until(regionmill.open(store).shards.marked)
        if stop == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)  # a terminal signals the whole group
        else:
            run.send_signal(signal.SIGTERM if stop == "sigterm" else signal.SIGKILL)
        output = run.communicate(timeout=PATIENCE)[0]
        assert run.returncode != 0
        assert stop == "sigkill" or "Traceback" not in output, output
        wait_until(lambda: not survivors(run))
    gate.unlink()
    script.forget()
    left = unfinished_images(store)
    execute(coco=rles)
    assert 40 in left and sorted(script.calls()) == left != list(range(48))
    assert contents(store) == undisturbed.store
    assert results_in(rles) == undisturbed.rles


def test_a_worker_killed_mid_write(execute, store, undisturbed, tmp_path):
    with local_client(1) as client:
        client.run(die_while_writing, "bits/c.5.0", str(tmp_path / "killed"))
        execute(client=client)
    assert (tmp_path / "killed").exists()
    assert contents(store) == undisturbed.store


def test_five_preemptions_of_one_shard_record_no_failure(execute, script, store, undisturbed):
    gate = script.order(7, "wait")
    with ThreadPoolExecutor(1) as thread, local_client(1) as client:
        run = thread.submit(execute, client=client)
        for times in range(1, 6):
            os.kill(script.reached(7, times), signal.SIGKILL)
        gate.unlink()
        assert run.result(PATIENCE).failed == {}
    assert contents(store) == undisturbed.store


def test_an_image_that_kills_or_hangs_its_process_twice_fails_alone(
    execute, script, store, undisturbed
):
    orders = {4: "crash", 5: "crash-once", 9: "hang", 10: "stop", 30: "raise"}
    given = [script.order(number, order) for number, order in orders.items()]
    summary = execute(image_timeout=3)
    assert summary.failed == {
        "004.png": "ended its process (SIGKILL), twice",
        "009.png": "hung its process for 3 s, twice",
        "010.png": "hung its process for 3 s, twice",
        "030.png": "the method failed: ZeroDivisionError: scripted",
    }
    assert [script.calls().count(number) for number in (4, 5, 9, 30)] == [2, 2, 2, 1]
    expected = regionmill.open(undisturbed.path)
    for position in set(range(48)) - {4, 9, 10, 30}:
        assert summary.store[position] == expected[position]
    for order in given:
        order.unlink(missing_ok=True)
    assert execute(image_timeout=3).tried == 0
    assert list(execute(image_timeout=60).failed) == ["004.png", "030.png"]
    assert execute(retry_failed=True).tried == 2
    assert contents(store) == undisturbed.store


def test_a_full_disk(execute, store, undisturbed, monkeypatch):
    fsync = os.fsync

    def fsync_until_full(descriptor):
        if len(list(store.glob("info/c.*"))) >= 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_full)
        with pytest.raises(RegionmillError, match="cannot write: No space left"):
            execute()
    state = status(regionmill.open(store), verify=True)
    assert (state["done"], state["failed"], state["damaged"]) == (15, {}, {})
    execute()
    assert contents(store) == undisturbed.store


def test_a_really_full_disk(script, images, undisturbed, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    mount = f"mount -t tmpfs -o size=200k none {tmp_path}/disk"
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*private, "sh", "-c", mount]).returncode:
        pytest.skip("needs a mount namespace")
    steps = f'{mount}; "$@"; echo "exit $?"; mount -o remount,size=9m {tmp_path}/disk; "$@"'
    steps += f" && cp -r {tmp_path}/disk/s {tmp_path}/kept"
    run = script.command("run", images, tmp_path / "disk/s")
    code, output = finished([*private, "sh", "-c", steps, "sh", *run])
    assert code == 0 and "cannot write: No space left on device\nexit 2" in output
    assert contents(tmp_path / "kept") == undisturbed.store


def test_passing_faults_are_retried_and_never_blamed_on_an_image(
    execute, store, undisturbed, monkeypatch
):
    read, faults = Origin.read, {"010.png": 2, "020.png": 2}

    def read_unless_faulty(origin, key, *args):
        if faults.get(key):
            faults[key] -= 1
            raise files.TransientError(f"{key}: keeps failing: 503")
        return read(origin, key, *args)

    monkeypatch.setattr(Origin, "read", read_unless_faulty)
    faults["047.png"] = 99
    with pytest.raises(RegionmillError, match=r"a shard failed again and again.*503"):
        execute()
    assert regionmill.open(store).failures() == {}
    faults["047.png"] = 1
    execute()
    assert contents(store) == undisturbed.store


@pytest.mark.parametrize("parts", [["0/1", "0/1"], ["0/2", "1/2"]], ids=["same", "parts"])
def test_two_runs_started_at_once_on_a_new_store(
    script, images, store, undisturbed, tmp_path, parts
):
    command = script.command("run", images, store, "--coco", tmp_path / "rle", "--part")
    with ExitStack() as stack:
        runs = [stack.enter_context(started([*command, part])) for part in parts]
        for run in runs:
            output = run.communicate(timeout=PATIENCE)[0]
            assert run.returncode == 0, output
    assert contents(store) == undisturbed.store
    assert results_in(tmp_path / "rle") == undisturbed.rles
    assert parts[0] == parts[1] or sorted(script.calls()) == list(range(48))


def test_a_reader_and_status_during_a_run(execute, script, store, undisturbed):
    gate, expected = script.order(25, "wait"), regionmill.open(undisturbed.path)

    def read_all():
        reader, found = regionmill.open(store), 0
        for position in range(48):
            try:
                assert reader[position] == expected[position]
                found += 1
            except NoProposals as error:
                assert "not done yet" in str(error)
        return found

    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(execute)
        try:
            script.reached(25)
            wait_until(lambda: status(regionmill.open(store))["rate"])
            state = json.loads(finished(script.command("status", store, "--json"))[1])
            assert state["done"] == read_all() == 48 - state["remaining"] < 48
            assert state["running"] == 1
        finally:
            gate.unlink()
        while not run.done():
            read_all()
        run.result()
    assert read_all() == 48
    assert status(regionmill.open(store))["seconds_left"] is None
    assert contents(store) == undisturbed.store


def test_verify_names_damage_and_the_next_run_rebuilds_only_that(
    execute, script, store, undisturbed
):
    shutil.copytree(undisturbed.path, store)
    for name in ("labels/c.1.0", "keys/c.0.0", "info/c.9.0"):
        data = bytearray((store / name).read_bytes())
        data[-9] ^= 1
        (store / name).write_bytes(data)
    (store / "bits/c.4.0").unlink()
    (store / "boxes/c.6.0").write_bytes(b"")
    (store / "labels/zarr.json").unlink()
    code, output = finished(script.command("status", store, "--verify"))
    assert code == 0 and "36 done, 0 failed, 12 remaining" in output
    for named in (
        "labels/c.1.0: fails",
        "bits/c.4.0: is missing",
        "boxes/c.6.0",
        "info/c.9.0",
        "keys/",
    ):
        assert named in output
    execute()
    assert sorted({number // 3 for number in script.calls()}) == [1, 4, 6, 9]
    assert contents(store) == undisturbed.store
    assert status(regionmill.open(store), verify=True, workers=2)["damaged"] == {}


@pytest.mark.parametrize("survivor", ["revisions/1.zip", "zarr.json"])
def test_a_store_of_which_one_file_exists_is_completed(execute, store, undisturbed, survivor):
    (store / "revisions").mkdir(parents=True)
    (store / survivor).write_bytes(undisturbed.store[survivor])
    (store / "revisions/.1.zip.0123456789ab.partial").write_bytes(b"half")
    execute()
    assert contents(store) == undisturbed.store
