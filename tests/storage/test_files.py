import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from regionmill.errors import RegionmillError
from regionmill.storage import files


@pytest.fixture(params=["local", "remote"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "local" else f"memory://{tmp_path.name}"


def test_write_read_list_and_remove(folder):
    url = files.join(folder, "a", "b.bin")
    assert not files.exists(url) and files.names(files.join(folder, "a")) == []
    files.write(url, b"0123456789")
    files.write(url, b"later", replace=False)
    assert (files.read(url), files.read(url, 2, 5)) == (b"0123456789", b"234")
    assert files.exists(url) and files.names(files.join(folder, "a")) == ["b.bin"]
    files.remove(url)
    files.remove(url)
    with pytest.raises(FileNotFoundError):
        files.read(url)


def test_a_write_that_fails_leaves_the_old_file(folder):
    url = files.join(folder, "a.bin")
    with files.atomic(url) as file:
        file.write(b"old")
    with pytest.raises(KeyboardInterrupt), files.atomic(url) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert files.read(url) == b"old" and files.names(folder) == ["a.bin"]


def test_data_is_on_disk_before_it_has_its_name(tmp_path, monkeypatch):
    named_at_sync = []
    monkeypatch.setattr(os, "fsync", lambda _: named_at_sync.append((tmp_path / "a").exists()))
    files.write(str(tmp_path / "a"), b"data")
    assert named_at_sync == [False, True]


def test_a_named_pipe_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    assert files.read(str(tmp_path / "a.jpg")) == b""


@pytest.fixture
def server():
    """A URL with credentials, and the list of statuses that it answers with before a 200."""
    pytest.importorskip("aiohttp")
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0) if statuses else 200)
            self.end_headers()
            self.wfile.write(b"image")

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://me:hunter2@127.0.0.1:{http.server_port}/a.jpg?sig=hunter3", statuses
        http.shutdown()


def test_passing_faults_are_retried(server, caplog):
    url, statuses = server
    statuses += [503, 429, 500]
    assert files.read(url) == b"image"
    assert "retrying" in caplog.text and "hunter" not in caplog.text


@pytest.mark.parametrize(
    ("status", "kind"), [(503, OSError), (403, OSError), (404, FileNotFoundError)]
)
def test_a_lasting_fault_is_told_apart_and_names_no_credentials(server, monkeypatch, status, kind):
    monkeypatch.setattr(files.remote, "HOST_RETRY_SECONDS", 0)
    url, statuses = server
    statuses += [status] * 9
    with pytest.raises(kind, match=r"a\.jpg") as raised:
        files.read(url)
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("s3://key:se/cr+et@bucket/a.jpg", "s3://bucket/a.jpg"),
        ("http://token@host:80/a?x=1&sig=2: gone", "http://host:80/a: gone"),
        ("http://host:80/a@2x.png", "http://host:80/a@2x.png"),
        ("s3://bucket/shard-?.tar", "s3://bucket/shard-?.tar"),
        ("/data/me@home/what?a=b.jpg", "/data/me@home/what?a=b.jpg"),
        ("denied for wJalrXUtnFEMI", "denied for ***"),
    ],
)
def test_redact(monkeypatch, text, safe):
    monkeypatch.setenv("SOME_SECRET_ACCESS_KEY", "wJalrXUtnFEMI")
    assert files.redact(text) == safe


def test_an_unknown_protocol_is_one_clear_error():
    with pytest.raises(RegionmillError, match="nosuch://bucket"):
        files.read("nosuch://me:pw@bucket/a")
