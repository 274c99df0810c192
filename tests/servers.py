"""Real servers for tests, on loopback or in a test's own namespaces: web, S3, and Dask."""

import json
import os
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

import pytest
from distributed import Security

from tests.scripted import PATIENCE, free_ports, started, wait_until

ACCESS_KEY, SECRET_KEY = "regionmill-test-key", "regionmill-test-secret"


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Serves at `url` within a `with` block. `requests` has each one's method and path."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up early
            super().handle_error(*_)


class WebServer(LoopbackServer):
    """Serves a folder's files, and lists no folders.

    `statuses[path]` is a list of statuses to answer with before the file itself.
    """

    def __init__(self, folder, ranges=True):
        pytest.importorskip("aiohttp")
        super().__init__(_FileHandler)
        self.folder, self.ranges, self.statuses = folder, ranges, {}


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", **headers):
        self.server.requests.append((self.command, self.path))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class _FileHandler(Handler):
    def do_GET(self):
        name = unquote(urlsplit(self.path).path).lstrip("/")
        path = self.server.folder / name
        if self.server.statuses.get(name):
            return self.answer(self.server.statuses[name].pop(0))
        if not path.is_file():
            return self.answer(404)
        data, etag = path.read_bytes(), f'"{path.stat().st_mtime_ns}"'
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (wanted and self.server.ranges):
            return self.answer(200, data, ETag=etag)
        part = data[int(wanted[1]) : int(wanted[2] or len(data)) + 1]
        return self.answer(206 if part else 416, part, ETag=etag)

    do_HEAD = do_GET


class SlowProxy(LoopbackServer):
    """Passes HTTP on to a loopback server's `url`, and holds each request for `latency` seconds."""

    def __init__(self, url, latency=0.03):
        super().__init__(_Relay)
        self.target, self.latency = ("127.0.0.1", urlsplit(url).port), latency


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as upstream:
            for end in (self.request, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.pass_answers, args=[upstream], daemon=True).start()
            while data := self.request.recv(1 << 20):
                if line := re.match(rb"([A-Z]+) (/\S*) HTTP/1", data):
                    self.server.requests.append((line[1].decode(), line[2].decode()))
                    time.sleep(self.server.latency)
                upstream.sendall(data)

    def pass_answers(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(1 << 20):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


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
            if os.path.exists(path := f"/tmp/seaweedfs-{role}-{port}.sock"):
                os.unlink(path)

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
