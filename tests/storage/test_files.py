import os
import threading
import time

import pytest

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.threads import map_ahead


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


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/a.jpg",
        "http://hunter2@127.0.0.1/a.jpg",
        "http://127.0.0.1/a.jpg?w=9&X-Amz-Signature=hunter2",
        "http://127.0.0.1/a.jpg?k=hunter2hunter2hunter2",
    ],
)
def test_keys_with_credentials_are_refused(url):
    files.refuse_credentials(["http://127.0.0.1/a@2x.jpg?w=640&format=jpg", "me@home/a?key=b.jpg"])
    with pytest.raises(RegionmillError, match=r"a\.jpg holds credentials") as refusal:
        files.refuse_credentials([url])
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["simplecache::memory://a", "zip://*.jpg::memory://a.zip", "zip://*.jpg::a.zip"]
)
def test_chained_urls_get_one_line(url):
    with pytest.raises(RegionmillError, match="chained URLs"):
        files.normalize(url)


def test_a_name_may_hold_two_colons(folder):
    url = files.normalize(files.join(folder, "std::vector", "a::b.jpg"))
    files.write(url, b"image")
    assert files.read(url) == b"image" and files.stat(url).size == 5
    assert files.walk(folder, {".jpg"}) == files.glob(folder, "*/*") == ["std::vector/a::b.jpg"]


def test_a_nul_in_a_name_is_one_line(tmp_path):
    with pytest.raises(RegionmillError, match="NUL"):
        files.read_or_refuse(f"{tmp_path}/a\0.jpg")


def test_many_files_are_looked_up_as_each_one_is(folder):
    urls = [files.join(folder, f"{size}.bin") for size in range(60)]
    for size, url in enumerate(urls[:-1]):
        files.write(url, bytes(size))
    infos = list(files.stat_many(urls))
    assert infos == [*map(files.stat, urls[:-1]), None]
    assert [info.size for info in infos[:-1]] == list(range(59))


def test_reading_and_writing_need_no_call_that_windows_lacks(tmp_path, monkeypatch):
    open_descriptor = os.open

    def open_files_only(path, *args, **options):
        if os.path.isdir(path):
            raise PermissionError(path)
        return open_descriptor(path, *args, **options)

    monkeypatch.setattr(os, "open", open_files_only)
    monkeypatch.delattr(os, "pread")
    files.write(f"{tmp_path}/a", b"0123456789")
    with files.ranges(f"{tmp_path}/a") as read:
        assert (read(7, 20), read(1, 3)) == (b"789", b"12")


def test_the_thread_map_is_ordered_concurrent_and_lazy():
    items, together = iter(range(100)), threading.Barrier(3)

    def square_when_three_run(item):
        if item < 3:
            together.wait(60)
        return item**2

    results = map_ahead(square_when_three_run, items, threads=3)
    assert [next(results) for _ in range(5)] == [0, 1, 4, 9, 16]
    assert next(items) == 5 + 3
    results.close()


def test_a_further_hard_link_does_not_change_a_linked_files_version(tmp_path):
    (tmp_path / "a").write_bytes(b"pixels")
    (tmp_path / "monday").hardlink_to(tmp_path / "a")
    before = files.stat(str(tmp_path / "a"))
    time.sleep(0.02)  # longer than a tick of the file system's clock
    (tmp_path / "tuesday").hardlink_to(tmp_path / "a")
    assert files.stat(str(tmp_path / "a")) == before
