import shutil
import sys

import pytest

from tests.scripted import ROOT, finished

NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
ARRAY = ROOT / "deploy/array.sbatch"


@pytest.fixture
def on_slurm(tmp_path_factory, environment):
    """Run a command on a one-node SLURM of its own, and return the folder that it ran in."""
    if not all(map(shutil.which, ["slurmctld", "slurmd", "munged", "ip", "unshare"])):
        pytest.skip("needs SLURM, munge and iproute2")
    if finished([*NAMESPACES, "true"])[0]:
        pytest.skip("needs the right to make namespaces")
    folder = tmp_path_factory.mktemp("slurm")  # short enough for the path of munge's socket

    def on_slurm(*command):
        script = ROOT / "tests/deploy/one_node_slurm.sh"
        status, output = finished(
            ["env", "-C", folder, *NAMESPACES, script, *command], env=environment
        )
        if status == 77:
            pytest.skip("SLURM does not start here")
        logs = [path.read_text() for path in folder.glob("regionmill-*.log")]
        assert status == 0, "\n".join([output, *logs])
        return folder

    return on_slurm


def test_a_job_array_fills_one_store(on_slurm, corpus):
    flags = ["--array=1-2", "--cpus-per-task=1"]
    folder = on_slurm("sbatch", *flags, ARRAY, corpus.folder, "a store.zarr", *corpus.flags)
    corpus.check(folder / "a store.zarr")


@pytest.mark.parametrize("array", [{}, {"ID": "3", "MIN": "3", "MAX": "17", "COUNT": "2"}])
def test_anything_but_a_whole_array_is_refused(array, environment):
    environment = {name: value for name, value in environment.items() if "SLURM" not in name}
    variables = {f"SLURM_ARRAY_TASK_{name}": value for name, value in array.items()}
    status, output = finished(["bash", ARRAY], env=environment | variables)
    assert status == 2
    assert "--array" in output


def test_dask_jobqueue_runs_over_tls_and_leaves_no_key(on_slurm, corpus):
    pytest.importorskip("dask_jobqueue")
    command = [sys.executable, ROOT / "deploy/slurm_cluster.py", corpus.folder, "s.zarr"]
    folder = on_slurm(*command, "--jobs=1", "--cores=1", "--interface=lo", *corpus.flags)
    corpus.check(folder / "s.zarr")
    log = "".join(path.read_text() for path in (folder / "regionmill-logs").iterdir())
    assert "tls://127.0.0.1" in log
    assert "tcp://" not in log
    assert not list(folder.glob(".dask-jobqueue*"))
