"""Read a file, or parts of it."""

import errno
import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from regionmill.storage.files import remote, web
from regionmill.storage.files.listing import stat
from regionmill.storage.files.locations import is_local, is_web, protocol
from regionmill.storage.files.messages import refusing

# Without this flag, opening a named pipe would wait for ever. Windows has no such pipes.
_NON_BLOCKING = getattr(os, "O_NONBLOCK", 0)


def read(url: str, start: int | None = None, stop: int | None = None) -> bytes:
    """Read a whole file, or the bytes from `start` up to `stop`, in one request."""
    if stop is not None and stop <= (start or 0):
        return b""  # servers answer an empty range with the whole file
    if is_local(url):
        return remote.retry(partial(_read_locally, url, start or 0, stop), url)
    if is_web(url):
        return web.read(url, start or 0, stop)
    return remote.retry(partial(_read_remotely, url, start, stop), url)


def read_or_refuse(url: str) -> bytes:
    """Read a whole file that the user named: a failure is a `RegionmillError`."""
    with refusing(url):
        return read(url)


@contextmanager
def ranges(url: str) -> Iterator[Callable[[int, int], bytes]]:
    """Give a thread-safe function that reads from a start up to a stop, for several small reads."""
    if not is_local(url):
        yield partial(read, url)
        return
    lock = threading.Lock()
    with open(url, "rb", buffering=0) as file:

        def read_range(start: int, stop: int) -> bytes:
            with lock:
                file.seek(start)
                return file.read(stop - start)

        yield read_range


def open_file(url: str, block_size: int = 1 << 20) -> IO[bytes]:
    """Open a file for reading and seeking. A remote one is fetched `block_size` bytes at a time."""
    if is_local(url):
        return _open_locally(url)
    return io.BufferedReader(RangeReader(url), block_size)


class RangeReader(io.RawIOBase):
    """A seekable file whose every read is one call of `read`. It holds nothing open."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._size = stat(url).size
        self._position = 0
        if self._size < 0:
            raise OSError(errno.ESPIPE, "the server does not give its size, so download it first")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError(errno.EINVAL, "seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._position + size, self._size)
        data = read(self._url, self._position, stop)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _open_locally(path: str) -> IO[bytes]:
    if "\0" in path:
        raise OSError(errno.EINVAL, "a file's name cannot hold a NUL character")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | _NON_BLOCKING))


def _read_locally(path: str, start: int, stop: int | None) -> bytes:
    with _open_locally(path) as file:
        if start:
            file.seek(start)
        # A sized read allocates all that it is asked for, however short the file.
        if stop is None or stop >= os.fstat(file.fileno()).st_size:
            return file.read() or b""
        return file.read(stop - start)


def _read_remotely(url: str, start: int | None, stop: int | None) -> bytes:
    fs, path = remote.filesystem(url)
    options = {}
    if protocol(url) in remote.S3_PROTOCOLS and hasattr(fs, "_cat_file_concurrent"):
        options["max_concurrency"] = 1  # or this version of s3fs first asks for the size
    try:
        return bytes(fs.cat_file(path, start=start, end=stop, **options))
    except OSError as error:
        if remote.status(error.__cause__ or error) == web.RANGE_STARTS_PAST_THE_END:
            return b""
        raise
