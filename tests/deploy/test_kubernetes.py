import os
import re
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.scripted import ROOT, finished, free_ports, started, wait_until

JOB, POLICY = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
CLUSTER = JOB["spec"]["cluster"]["spec"]
PODS = {
    "run": JOB["spec"]["job"]["spec"],
    "scheduler": CLUSTER["scheduler"]["spec"],
    "worker": CLUSTER["worker"]["spec"],
}
SCHEMA = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"


def test_the_job_fits_the_operators_schema():
    jsonschema = pytest.importorskip("jsonschema")
    # Not installed beside Dask, where it would load into every `dask` command.
    if not (folder := os.environ.get("DASK_KUBERNETES")):
        pytest.skip("needs: pip install --no-deps --target $DASK_KUBERNETES dask-kubernetes")
    definition = yaml.safe_load(Path(folder, SCHEMA).read_text())
    (version,) = definition["spec"]["versions"]
    assert JOB["apiVersion"] == f"{definition['spec']['group']}/{version['name']}"
    jsonschema.Draft4Validator(version["schema"]["openAPIV3Schema"]).validate(JOB)


def test_its_parts_fit_the_schemas_of_kubernetes():
    validator = pytest.importorskip("kubernetes_validate")
    parts = [("Pod", pod) for pod in PODS.values()] + [("Service", CLUSTER["scheduler"]["service"])]
    common = {"apiVersion": "v1", "metadata": {"name": "regionmill"}}
    for resource in [POLICY, *(common | {"kind": kind, "spec": spec} for kind, spec in parts)]:
        validator.validate(resource, validator.latest_version(), strict=True)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_pods_commands_run_and_admit_only_their_key(tmp_path, corpus, environment):
    """Each container's command, as a process on loopback with the image's Dask settings."""
    (port,) = free_ports(1)
    for name in ("key", "other"):
        assert finished([ROOT / "deploy/make-key.sh", tmp_path / name])[0] == 0
    assert (tmp_path / "key/tls.key").stat().st_mode & 0o077 == 0
    settings = (ROOT / "deploy/dask.yaml").read_text()

    def container(role):
        (spec,) = PODS[role]["containers"]
        (mount,) = spec["volumeMounts"]
        config = tmp_path / f"{role}.yaml"
        config.write_text(settings.replace(mount["mountPath"], str(tmp_path / "key")))
        given = {item["name"]: item.get("value", "127.0.0.1") for item in spec["env"]}
        given |= {"DASK_WORKER_NAME": "worker-0", "DASK_CONFIG": str(config)}

        def here(text):
            text = re.sub(r"\$\((\w+)\)", lambda match: given[match[1]], text)
            text = re.sub(r"^s3://.*tar$", str(corpus.folder), text)
            text = re.sub(r"^s3://.*zarr$", str(tmp_path / "s.zarr"), text)
            text = text.replace(f"{JOB['metadata']['name']}-scheduler:", "127.0.0.1:")
            return re.sub(r"(?<=[:=])8786$", str(port), text.replace("nthreads=8", "nthreads=1"))

        return list(map(here, spec["args"])), environment | {k: here(v) for k, v in given.items()}

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with ExitStack() as stack:
        log = stack.enter_context(open(tmp_path / "dask.log", "w"))
        for role in ("scheduler", "worker"):
            command, env = container(role)
            stack.enter_context(started(command, env=env, stdout=log))
        wait_until(listening)
        command, env = container("run")
        command += corpus.flags

        other = [f"--tls-cert={tmp_path}/other/tls.crt", f"--tls-key={tmp_path}/other/tls.key"]
        impatient = env | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
        status, output = finished([*command, *other], env=impatient)
        assert status == 2 and "cannot use the scheduler" in output

        status, output = finished(command, env=env)
        assert status == 0, output
    corpus.check(tmp_path / "s.zarr")
