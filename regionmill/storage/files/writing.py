"""Write a file so that it appears whole or not at all, and remove one."""

import errno
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from regionmill.errors import RegionmillError
from regionmill.storage.files import remote
from regionmill.storage.files.credentials import redact
from regionmill.storage.files.listing import exists, names
from regionmill.storage.files.locations import is_local, is_web, join
from regionmill.storage.files.messages import describe, refusal

_PARTIAL = re.compile(r"\..*\.[0-9a-f]{12}\.partial")


def write(url: str, data: bytes, *, replace: bool = True, synced: bool = True) -> None:
    """Write a file atomically. Without `replace`, the first of several writers wins.

    Unless `synced`, a power cut may still lose a local file, until `sync` is called on it.
    """
    with _naming_failures(url):
        if is_local(url):
            remote.retry(partial(_write_locally, url, data, replace, synced), url)
        elif replace:
            remote.call(url, "pipe_file", data)
        else:
            _create_remotely(url, data)


def sync(urls: Sequence[str]) -> None:
    """Put files that were written unsynced on the disk, which is far cheaper for many at once."""
    paths = [url for url in urls if is_local(url)]
    for path in paths:
        with _naming_failures(path), open(path, "rb+") as file:
            os.fsync(file.fileno())
    for folder in {os.path.dirname(path) for path in paths}:
        _sync_folder(folder)


@contextmanager
def atomic(url: str) -> Iterator[IO[bytes]]:
    """Open a file that appears under its name whole and on disk, or not at all."""
    with _naming_failures(url):
        if is_local(url):
            with _partial_file(url, os.replace) as file:
                yield file
            return
        # A stream that broke could not be sent again, so the bytes wait in a local file.
        with tempfile.TemporaryDirectory(prefix="regionmill-") as folder:
            spooled = os.path.join(folder, "upload")
            with open(spooled, "w+b") as file:
                yield file
            fs, path = remote.filesystem(url)
            remote.retry(lambda: fs.put_file(spooled, path), url)


def remove(url: str) -> None:
    """Delete a file, if it is there."""
    with suppress(FileNotFoundError):
        if is_local(url):
            os.unlink(url)
        else:
            remote.call(url, "rm_file")


def remove_partial_files(folder: str) -> None:
    """Delete what killed writers left. A writer that is still at work tries again."""
    if is_local(folder):
        for name in filter(is_partial, names(folder)):
            remove(join(folder, name))


def is_partial(name: str) -> bool:
    """Whether the name is that of a write in progress, or of one that a kill cut short."""
    return _PARTIAL.fullmatch(name) is not None


@contextmanager
def _naming_failures(url: str) -> Iterator[None]:
    if is_web(url):
        raise refusal(url, "cannot write: a web server can only be read")
    try:
        yield
    except OSError as error:
        kind = remote.TransientError if remote.is_transient(error) else RegionmillError
        raise kind(f"{redact(url)}: cannot write: {describe(error)}") from None


def _create_remotely(url: str, data: bytes) -> None:
    try:
        remote.call(url, "pipe_file", data, mode="create")
    except FileExistsError:
        pass
    except OSError:
        # Some services refuse the condition (If-None-Match). Any other fault will come again.
        if not exists(url):
            remote.call(url, "pipe_file", data)


def _write_locally(path: str, data: bytes, replace: bool, synced: bool) -> None:
    with _partial_file(path, os.replace if replace else _link_if_absent, synced) as file:
        file.write(data)


def _link_if_absent(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # the target exists, or the file system has no hard links
        if not os.path.exists(target):
            os.replace(source, target)


@contextmanager
def _partial_file(
    path: str, publish: Callable[[str, str], None], synced: bool = True
) -> Iterator[IO[bytes]]:
    """Open a hidden file beside `path`; once it is whole, `publish` gives it that name."""
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".{name[:48]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        with open(temporary, "wb") as file:
            yield file
            file.flush()
            if synced:
                os.fsync(file.fileno())
        try:
            publish(temporary, path)
        except FileNotFoundError:
            raise OSError(errno.EAGAIN, "another run removed the partial file") from None
    finally:
        remove(temporary)
    if synced:
        _sync_folder(folder)


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # Windows, and some network file systems, cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
