"""Reach a file system through fsspec, and retry what may succeed a moment later."""

import errno
import logging
import os
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, TypeVar

from regionmill.errors import RegionmillError
from regionmill.storage.files.credentials import redact
from regionmill.storage.files.locations import is_local, protocol
from regionmill.storage.files.messages import describe, refusal

T = TypeVar("T")

RETRY_SECONDS = 60.0
HOST_RETRY_SECONDS = 5.0  # for one host among the many that a list of URLs may name
S3_PROTOCOLS = ("s3", "s3a")

_S3_CONNECTIONS = 32  # with botocore's own 10, our threads would queue
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0  # seconds
_QUIET_RETRIES = 2
_HOST_PROTOCOLS = ("http", "https", "ftp", "sftp", "ssh")
_TRANSIENT_STATUSES = {408, 429, *range(500, 600)} - {501}  # 501 is "not implemented"
_TRANSIENT_ERRNOS = {
    errno.EAGAIN,
    errno.EBUSY,  # s3fs's name for 503 and SlowDown
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ESTALE,
}
# Matched by name, since botocore, aiohttp and Azure's library are optional.
_TRANSIENT_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "ServiceRequestError",
    "ServiceResponseError",
    "TimeoutError",
}
_DOUBLE_COLON = "\ue000"  # a private-use character: fsspec would split a name at "::"
# The file systems in use, kept for ever: in a forked child, a finalizer would close the parent's
# connections.
_IN_USE: dict[int, Any] = {}


class TransientError(RegionmillError):
    """Storage kept timing out or refusing service. It says nothing about the file itself."""


def filesystem(url: str) -> tuple[Any, str]:
    """Return the URL's fsspec file system, and its path there.

    Call it at each use: fsspec keeps one instance per process, and one held over a fork hangs.
    """
    import fsspec

    # Other machines write to a store, so a cached listing would be wrong.
    options: dict[str, Any] = {"use_listings_cache": False}
    if protocol(url) in S3_PROTOCOLS:
        config = {"max_pool_connections": _S3_CONNECTIONS}
        for name in S3_PROTOCOLS:  # the user's own settings win
            config |= fsspec.config.conf.get(name, {}).get("config_kwargs") or {}
        options["config_kwargs"] = config
    try:
        fs, path = fsspec.core.url_to_fs(url.replace("::", _DOUBLE_COLON), **options)
    except (ImportError, ValueError) as error:
        raise refusal(url, describe(error)) from None
    if fs.async_impl and fs.cachable:
        _IN_USE[id(fs)] = fs
    return fs, path.replace(_DOUBLE_COLON, "::")


def call(url: str, method: str, *args: Any, **options: Any) -> Any:
    """Call a method of the URL's file system on its path, with retries."""

    def attempt() -> Any:
        fs, path = filesystem(url)
        return getattr(fs, method)(path, *args, **options)

    return retry(attempt, url)


def retry(
    action: Callable[[], T], url: str, patience: Callable[[Exception], float] | None = None
) -> T:
    """Call `action`, and again after each time-out, throttling or server error.

    Parameters
    ----------
    action : callable
        One attempt to read or write `url`.
    url : str
    patience : callable, optional
        Given the latest error, the seconds after the first attempt at which to give up.

    Raises
    ------
    TransientError
        If a disk or an object store keeps failing, which would fail every other file too.
    OSError
        For any other lasting failure of a remote file system, a dead web server included.
    """
    is_one_host = protocol(url) in _HOST_PROTOCOLS
    usual_seconds = HOST_RETRY_SECONDS if is_one_host else RETRY_SECONDS
    started = time.monotonic()
    for attempt in count():
        try:
            return action()
        except RegionmillError:
            raise
        except Exception as raised:
            if is_local(url) and not is_transient(raised):
                raise
            # Our own error is raised outside this block, so that it does not carry the client
            # library's as its context. That may hold credentials, or be impossible to pickle.
            error = raised
        if not is_transient(error):
            raise _as_os_error(error, url)
        if time.monotonic() - started >= (patience(error) if patience else usual_seconds):
            break
        if attempt == _QUIET_RETRIES:
            logging.getLogger(__name__).warning(f"{redact(url)}: {describe(error)}; retrying")
        time.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE))
    cause = f"keeps failing: {describe(error)}"
    if is_one_host:
        raise OSError(errno.EIO, cause, redact(url))
    raise TransientError(f"{redact(url)}: {cause}")


def is_transient(error: BaseException) -> bool:
    """Whether an error says that the service is busy or out of reach, and not that it refuses."""
    for cause in _causes(error):
        if status(cause) in _TRANSIENT_STATUSES or _is_write_conflict(cause):
            return True
        if getattr(cause, "errno", None) in _TRANSIENT_ERRNOS:
            return True
        if any(kind.__name__ in _TRANSIENT_CLASSES for kind in type(cause).__mro__):
            return True
    return False


def status(error: BaseException) -> int | None:
    """Return the HTTP status in an error of botocore, aiohttp, Azure or Google Cloud Storage."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    for name in ("status", "status_code", "code"):
        value = getattr(error, name, None)
        if isinstance(value, int):
            return value
    return None


def _is_write_conflict(error: BaseException) -> bool:
    """Whether S3 asks to repeat a conditional write, because another was under way."""
    response = getattr(error, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return code == "ConditionalRequestConflict"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _as_os_error(error: Exception, url: str) -> OSError:
    if isinstance(error, FileNotFoundError):
        return OSError(errno.ENOENT, os.strerror(errno.ENOENT), redact(url))
    code = errno.EEXIST if isinstance(error, FileExistsError) else getattr(error, "errno", None)
    return OSError(code or errno.EIO, describe(error), redact(url))
