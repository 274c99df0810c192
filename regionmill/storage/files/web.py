"""Read from web servers, which may be dead or slow, or ignore a request for a range.

The session and its configured headers are fsspec's. The requests are made here, because fsspec
takes any answer for the range that it asked for, and any failure of `info` for a missing file.
"""

import errno
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from regionmill.storage.files import remote

T = TypeVar("T")

RANGE_STARTS_PAST_THE_END = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
# Seconds that a host may stay silent: at first, once it has answered, and once it is given up.
FIRST_TIMEOUT, ALIVE_TIMEOUT, DEAD_TIMEOUT = 6.0, 30.0, 1.0
_WHOLE_REQUEST_TIMEOUT = 600.0
_UNKNOWN_HOST_RETRY_SECONDS = 1.0
_GIVEN_UP_SECONDS = 60.0
_REFUSALS_OF_HEAD = (400, 403, 405, 501)  # some servers, and signed URLs, allow nothing but GET
_MAX_SKIPPED_BYTES = 32 << 20  # downloaded in vain before a range, if the server ignores Range


@dataclass
class _Host:
    """What this process has seen of a host, so that not every file waits long for a dead one."""

    has_answered: bool = False
    given_up_until: float = 0.0

    @property
    def is_given_up(self) -> bool:
        return not self.has_answered and time.monotonic() < self.given_up_until

    @property
    def timeout(self) -> float:
        if self.has_answered:
            return ALIVE_TIMEOUT
        return DEAD_TIMEOUT if self.is_given_up else FIRST_TIMEOUT

    def give_up(self) -> None:
        if not self.is_given_up:
            self.has_answered = False
            self.given_up_until = time.monotonic() + _GIVEN_UP_SECONDS


_hosts: defaultdict[str, _Host] = defaultdict(_Host)


class _StatusError(OSError):
    def __init__(self, status: int, reason: str | None) -> None:
        super().__init__(errno.EIO, f"HTTP {status} {reason or ''}")
        self.status = status


def read(url: str, start: int, stop: int | None) -> bytes:
    """Return the bytes from `start` up to `stop`, or up to the end."""

    async def body(response: Any) -> bytes:
        if response.status == RANGE_STARTS_PAST_THE_END:
            return b""
        _check_status(response)
        if response.status == HTTPStatus.PARTIAL_CONTENT:
            return bytes(await response.read())
        if start > _MAX_SKIPPED_BYTES:
            cause = "the server ignores requests for a range, so download this file first"
            raise OSError(errno.ESPIPE, cause)
        whole = bytearray()
        async for chunk in response.content.iter_any():
            whole += chunk
            if stop is not None and len(whole) >= stop:
                break
        return bytes(memoryview(whole)[start:stop])

    headers = {}
    if start or stop is not None:
        last = "" if stop is None else stop - 1
        headers = {"Range": f"bytes={start}-{last}", "Accept-Encoding": "identity"}
    return _request("GET", url, headers, body)


def info(url: str) -> dict[str, Any]:
    """Return a file's size and marks of change, under the names that fsspec gives them."""

    async def details(response: Any) -> dict[str, Any]:
        if response.method == "HEAD" and response.status in _REFUSALS_OF_HEAD:
            return {}
        _check_status(response)
        is_compressed = response.headers.get("Content-Encoding", "identity") != "identity"
        return {
            "type": "file",
            "size": None if is_compressed else response.content_length,
            "ETag": response.headers.get("ETag"),
            "LastModified": response.headers.get("Last-Modified"),
        }

    headers = {"Accept-Encoding": "identity"}
    return _request("HEAD", url, headers, details) or _request("GET", url, headers, details)


def _check_status(response: Any) -> None:
    if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        raise FileNotFoundError
    if not response.ok:
        raise _StatusError(response.status, response.reason)


def _request(
    method: str, url: str, headers: Mapping[str, str], handle: Callable[[Any], Awaitable[T]]
) -> T:
    """Make a request with retries, and return what `handle` makes of the response."""
    fs, _ = remote.filesystem(url)  # first, since it says what to install if aiohttp is missing
    import aiohttp
    from fsspec.asyn import sync

    _protocol, _, host_name, *_path = url.split("/")
    host = _hosts[host_name]
    is_unreachable = False

    async def attempt() -> T:
        nonlocal is_unreachable
        silence = host.timeout
        timeout = aiohttp.ClientTimeout(
            _WHOLE_REQUEST_TIMEOUT, sock_connect=min(silence, FIRST_TIMEOUT), sock_read=silence
        )
        options = {"timeout": timeout} | fs.kwargs
        options["headers"] = {**options.get("headers", {}), **headers}
        session = await fs.set_session()
        is_unreachable = False
        try:
            async with session.request(method, fs.encode_url(url), **options) as response:
                host.has_answered = True
                return await handle(response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            is_unreachable = True
            raise
        except TimeoutError:
            raise OSError(errno.EAGAIN, f"no answer in {silence:g} s") from None

    def patience(error: Exception) -> float:
        if not host.has_answered:
            return 0 if host.is_given_up else _UNKNOWN_HOST_RETRY_SECONDS
        if is_unreachable or remote.status(error) == HTTPStatus.TOO_MANY_REQUESTS:
            return remote.RETRY_SECONDS  # it is restarting, or says to slow down
        return remote.HOST_RETRY_SECONDS

    try:
        return remote.retry(lambda: sync(fs.loop, attempt), url, patience)
    except OSError:
        if is_unreachable or not host.has_answered:
            host.give_up()
        raise
