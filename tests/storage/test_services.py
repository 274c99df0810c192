"""Web servers and object stores that misbehave. All of them are the tests' own, on loopback."""

import pickle
import socket
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.files import remote, web
from regionmill.storage.sources import FileStats, open_source
from tests.datasets import put
from tests.servers import ACCESS_KEY, SECRET_KEY, Handler, LoopbackServer, WebServer


@pytest.fixture
def server(tmp_path):
    web._hosts.clear()  # another test's server may have had this port
    put(tmp_path / "a.jpg", "image")
    with WebServer(tmp_path) as server:
        server.secret_url = server.url.replace("//", "//me:hunter2@") + "/a.jpg?sig=hunter3"
        yield server


def test_server_errors_are_retried(server, caplog):
    server.statuses["a.jpg"] = [503, 429, 500]
    assert files.read(server.secret_url) == b"image"
    assert "retrying" in caplog.text and "hunter" not in caplog.text


@pytest.mark.parametrize(("status", "cause"), [(503, "503"), (403, "403"), (404, "No such file")])
def test_a_lasting_error_is_the_files_own_and_carries_nothing(server, monkeypatch, status, cause):
    monkeypatch.setattr(remote, "HOST_RETRY_SECONDS", 0)
    server.statuses["a.jpg"] = [status] * 9
    with pytest.raises(OSError, match=rf"{cause}.*a\.jpg") as raised:
        files.read(server.secret_url)
    assert raised.value.__context__ is None
    assert b"hunter" not in pickle.dumps(raised.value)


def test_a_failing_server_is_not_taken_for_a_missing_file(server):
    server.statuses["a.jpg"] = [503, 405]  # the second refuses HEAD
    assert files.exists(f"{server.url}/a.jpg") and not files.exists(f"{server.url}/b.jpg")
    assert not files.can_list(server.url)
    with pytest.raises(RegionmillError, match="can only be read"):
        files.write(f"{server.url}/b.jpg", b"")


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_a_dead_host_fails_its_own_images_alone(server, tmp_path, monkeypatch, listens):
    files.read(f"{server.url}/a.jpg")  # so that the short time-outs do not apply to it
    monkeypatch.setattr(web, "DEAD_TIMEOUT", 0.05)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        urls = [f"http://127.0.0.1:{dead.getsockname()[1]}/{n}.jpg" for n in range(3)]
        with monkeypatch.context() as briefly:
            briefly.setattr(web, "FIRST_TIMEOUT", 0.1)
            with pytest.raises(RegionmillError, match=r"found none.*keeps failing"):
                open_source(urls)
        source = open_source([*urls, f"{server.url}/a.jpg", f"{server.url}/gone.jpg"])
        *failed, found, gone = source.read_many()
        assert source.stat().sizes.tolist() == [*[FileStats.UNKNOWN] * 3, 5, FileStats.MISSING]
    assert all("keeps failing" in str(error) for error in failed)
    assert found == b"image" and isinstance(gone, FileNotFoundError)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_range_is_right_whether_or_not_the_server_knows_ranges(server, ranges):
    server.ranges = ranges
    for start, stop in [(0, 2), (1, 4), (2, 99), (3, None), (2, 2), (7, 9)]:
        assert files.read(f"{server.url}/a.jpg", start, stop) == b"image"[start:stop]


def test_a_large_file_is_not_downloaded_again_for_each_range(server):
    server.ranges = False
    with pytest.raises(OSError, match="ignores requests for a range"):
        files.read(f"{server.url}/a.jpg", 10**9, 10**9 + 1)


@pytest.mark.parametrize("attribute", ["status", "code", "status_code"])
def test_throttling_is_retried_under_each_librarys_name_for_it(attribute, monkeypatch):
    statuses = [429, 503, 403, 503]

    def fail():
        raise type("ServiceError", (Exception,), {attribute: statuses.pop(0)})("no")

    with pytest.raises(OSError, match="no"):
        files.retry(fail, "memory://bucket/a")
    assert statuses == [503]
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0)
    with pytest.raises(files.TransientError):
        files.retry(fail, "memory://bucket/a")


class _PlainS3(Handler):
    """One bucket that keeps keys as they are written, and refuses conditional writes."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "If-None-Match" in self.headers:
            status, code = self.server.refusal
            return self.answer(status, f"<Error><Code>{code}</Code></Error>".encode())
        self.server.objects[self.path.removeprefix("/bucket/")] = body
        return self.answer(200)

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        key = url.path.removeprefix("/bucket/")
        if key in objects:
            return self.answer(200, objects[key], ETag=f'"{hash(objects[key])}"')
        if "list-type" not in url.query:
            return self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        query = parse_qs(url.query)
        prefix, entries = query.get("prefix", [""])[0], set()
        for key in (key for key in objects if key.startswith(prefix)):
            folder, slash, _ = key[len(prefix) :].partition("/")
            if slash and "delimiter" in query:
                entries.add(f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
            else:
                details = f'<Size>{len(objects[key])}</Size><ETag>"{hash(objects[key])}"</ETag>'
                entries.add(f"<Contents><Key>{key}</Key>{details}</Contents>")
        listing = f"<KeyCount>{len(entries)}</KeyCount>{''.join(entries)}"
        return self.answer(200, f"<ListBucketResult>{listing}</ListBucketResult>".encode())

    do_HEAD = do_GET


@pytest.fixture
def s3(monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "*")
    with LoopbackServer(_PlainS3) as server:
        server.objects = {}
        options = {"endpoint_url": server.url, "key": ACCESS_KEY, "secret": SECRET_KEY}
        options["client_kwargs"] = {"region_name": "us-east-1"}
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        yield server


@pytest.mark.parametrize("refusal", [(501, "NotImplemented"), (400, "InvalidArgument")])
def test_the_first_writer_wins_on_a_service_without_conditional_writes(s3, refusal):
    s3.refusal = refusal
    for data in (b"first", b"second"):
        files.write("s3://bucket/zarr.json", data, replace=False)
    assert s3.objects == {"zarr.json": b"first"}


def test_an_s3_folder_is_listed_whole_and_each_image_takes_one_request(s3):
    keys = ["/a.jpg", "b.jpg", "c///d.jpg", "c//e/f.jpg", "g/h.jpg"]
    s3.objects = {f"in/{key}": key.encode() for key in [*keys, "", "g/"]}
    source = open_source("s3://bucket/in")
    assert source.keys == keys
    s3.requests.clear()
    assert list(source.read_many()) == [key.encode() for key in keys]
    assert source.stat().sizes.tolist() == list(map(len, keys))
    assert len(s3.requests) == len(keys)
    assert source.origin.stat(keys).versions.tolist() == source.stat().versions.tolist()


def test_s3_gets_a_connection_for_each_thread_unless_the_user_sets_another_number(s3):
    def config():
        fs, _ = files.filesystem("s3://bucket/a")
        return fs.config_kwargs

    assert config() == {"max_pool_connections": 32}
    own = {"max_pool_connections": 4, "read_timeout": 9}
    fsspec.config.conf["s3"]["config_kwargs"] = own
    assert config() == own
