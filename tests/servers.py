"""Real servers for tests, on loopback or in a test's own namespaces: S3, and Dask with TLS."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from distributed import Security

from tests.scripted import PATIENCE, free_ports, started, wait_until

ACCESS_KEY, SECRET_KEY = "regionmill-test-key", "regionmill-test-secret"


class S3Server:
    """SeaweedFS with one user and the bucket `bucket`. `prefix` runs commands on its host."""

    def __init__(self, folder, host="127.0.0.1", prefix=()):
        if shutil.which("weed") is None:
            pytest.skip("needs SeaweedFS's `weed` on the PATH")
        pytest.importorskip("s3fs")
        self.folder, self.host, self.prefix = folder, host, prefix
        self._ports, self._stack = free_ports(8), ExitStack()
        self.endpoint = f"http://{host}:{self._ports[6]}"
        folder.mkdir(exist_ok=True)
        key = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        user = {"name": "test", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))

    @property
    def environment(self):
        """Variables that point every S3 client at this server, and at nothing else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "FSSPEC_S3_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "*",
        }

    def start(self):
        roles = ("master", "volume", "filer", "s3")
        names = [f"{role}.port{kind}" for role in roles for kind in ("", ".grpc")]
        flags = dict(zip(names, self._ports, strict=True)) | {
            "dir": self.folder,
            "ip": self.host,
            "ip.bind": self.host,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "volume.preStopSeconds": 0,
            "s3.config": self.folder / "users.json",
            "s3.port.iceberg": 0,
        }
        command = [*self.prefix, "weed", f"-logdir={self.folder}", "server", "-s3"]
        command += [f"-{name}={value}" for name, value in flags.items()]
        self._process = self._stack.enter_context(started(command, stdout=subprocess.DEVNULL))
        self.python(_MAKE_BUCKET)
        return self

    def kill(self):
        self._stack.close()
        for role, port in (("filer", self._ports[4]), ("s3", self._ports[6])):
            if os.path.exists(socket := f"/tmp/seaweedfs-{role}-{port}.sock"):
                os.unlink(socket)

    def python(self, code):
        """Run Python on the server's host, with `fs` as its file system."""
        program = f"import s3fs; fs = s3fs.S3FileSystem()\n{code}"
        command = [*self.prefix, sys.executable, "-c", program]
        subprocess.run(command, env=os.environ | self.environment, check=True, timeout=PATIENCE)


_MAKE_BUCKET = """
import time
while True:
    try:
        if not fs.exists("bucket"):
            fs.mkdir("bucket")
        fs.pipe_file("bucket/ready", b"yes")
        break
    except Exception:
        time.sleep(0.2)
"""


class DaskServers(ExitStack):
    """A `dask scheduler` that demands TLS, and `dask worker`s, as a user would start them."""

    def __init__(self, folder, host="127.0.0.1", prefix=()):
        super().__init__()
        self.folder = folder
        security = Security.temporary()
        cert, key, address = folder / "cert.pem", folder / "key.pem", folder / "scheduler.json"
        cert.write_text(security.tls_client_cert)
        key.write_text(security.tls_client_key)
        self.tls = ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
        self.scheduler = self._dask(
            prefix, "scheduler", host, "--port=0", "--scheduler-file", address
        )
        wait_until(lambda: address.exists() and address.read_text().rstrip().endswith("}"))
        self.address = json.loads(address.read_text())["address"]
        self.flags = ["--scheduler", self.address, *self.tls]

    def worker(self, threads=1, host="127.0.0.1", prefix=(), env=None):
        flags = [self.address, f"--nthreads={threads}", "--no-nanny"]
        return self._dask(prefix, "worker", host, *flags, env=os.environ | (env or {}))

    def _dask(self, prefix, role, host, *flags, **options):
        command = [*prefix, sys.executable, "-m", "dask", role, *flags, *self.tls, "--protocol=tls"]
        command += [f"--host={host}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        log = self.enter_context(open(self.folder / "dask.log", "a"))  # noqa: SIM115
        return self.enter_context(started(command, stdout=log, **options))
