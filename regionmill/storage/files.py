"""Bytes at a local path or an fsspec URL: atomic writes, retries, and no credentials in errors."""

from __future__ import annotations

import errno
import io
import json
import logging
import os
import posixpath
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, TypeVar

from regionmill.errors import RegionmillError

T = TypeVar("T")
Location = str | os.PathLike[str]  # a path or URL, as a user gives it

RETRY_SECONDS = 60.0
MAX_HEADINGS = 5  # lines of title and header above a list
NOT_UTF8 = "not UTF-8 text; save it with the encoding UTF-8"

# What notebooks, archivers and network drives leave in a folder, besides names with a leading dot.
_HIDDEN = re.compile(r"(?:^|/)(?:\.|__MACOSX|@eaDir|lost\+found)")

_TRANSIENT_ERRNOS = {
    errno.EAGAIN,
    errno.EBUSY,  # s3fs's name for 503 and SlowDown
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ESTALE,
}
# Matched by name, since botocore and aiohttp are optional.
_TRANSIENT_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}
_URL_USER = re.compile(r"(?<=://)(?:[^/\s@]*|[^/\s@:]*:(?!\d+/)[^\s@]*)@")
_URL_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"=]*=[^\s'\"]*?(?=:?(?:[\s'\"]|$))")
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|FSSPEC_.*_KEY")
_PARTIAL = re.compile(r"\..*\.[0-9a-f]{12}\.partial")
# Never emptied: in a forked child, a finalizer would close the parent's connections.
_IN_USE: dict[int, Any] = {}


class TransientError(RegionmillError):
    """Storage kept timing out or refusing service. It says nothing about the file itself."""


def is_local(url: str) -> bool:
    return "://" not in url


def normalize(url: str | os.PathLike[str]) -> str:
    """Return an absolute local path, or the URL without a closing slash."""
    text = os.fspath(url).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(text)) if is_local(text) else text.rstrip("/")


def join(url: str, *parts: str) -> str:
    return "/".join([url.rstrip("/"), *parts])


def without_credentials(text: str) -> str:
    """Drop the user, password and query of every URL in the text."""
    return _URL_QUERY.sub(r"\1", _URL_USER.sub("", text))


def redact(text: object) -> str:
    """Make a message safe to show or store: no URL's credentials, no secret of the environment."""
    message = without_credentials(str(text))
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_VARIABLE.search(name):
            message = message.replace(value, "***")
    return message


def describe(error: BaseException) -> str:
    """One line for the cause of an error, without credentials."""
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redact(" ".join(str(cause).split()))


def filesystem(url: str) -> tuple[Any, str]:
    """Return the URL's file system and its path there.

    Call it at each use: fsspec keeps one instance per process, and one held over a fork hangs.
    """
    import fsspec

    try:
        # Other machines write to a store, so a cached listing would be wrong.
        fs, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise RegionmillError(f"{redact(url)}: {describe(error)}") from None
    if fs.async_impl and fs.cachable:
        _IN_USE[id(fs)] = fs
    return fs, path


def retry(action: Callable[[], T], url: str) -> T:
    """Call `action`, again after each passing fault, for up to `RETRY_SECONDS`.

    Any lasting failure of a remote file system leaves as an `OSError` without credentials.
    """
    deadline, pauses = time.monotonic() + RETRY_SECONDS, 0
    while True:
        try:
            return action()
        except RegionmillError:
            raise
        except Exception as error:
            if not _is_transient(error):
                if is_local(url):
                    raise
                raise _as_os_error(error, url) from None
            if time.monotonic() > deadline:
                raise TransientError(f"{redact(url)}: keeps failing: {describe(error)}") from None
            if pauses == 2:
                logging.getLogger(__name__).warning(f"{redact(url)}: {describe(error)}; retrying")
        time.sleep(min(0.1 * 2**pauses, 5.0))
        pauses += 1


def _is_transient(error: BaseException | None) -> bool:
    while error is not None:
        response = getattr(error, "response", None)
        status = getattr(error, "status", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status, int) and (status in (408, 429) or status >= 500):
            return True
        if getattr(error, "errno", None) in _TRANSIENT_ERRNOS:
            return True
        if any(kind.__name__ in _TRANSIENT_CLASSES for kind in type(error).__mro__):
            return True
        error = error.__cause__
    return False


def _as_os_error(error: Exception, url: str) -> OSError:
    if isinstance(error, FileNotFoundError):
        return OSError(errno.ENOENT, os.strerror(errno.ENOENT), redact(url))
    code = errno.EEXIST if isinstance(error, FileExistsError) else getattr(error, "errno", None)
    return OSError(code or errno.EIO, describe(error), redact(url))


def _remotely(url: str, method: str, *args: Any, **options: Any) -> Any:
    fs, path = filesystem(url)
    return retry(lambda: getattr(fs, method)(path, *args, **options), url)


def read(url: str, start: int | None = None, stop: int | None = None) -> bytes:
    """Read a whole file, or the bytes from `start` up to `stop`."""
    if not is_local(url):
        return bytes(_remotely(url, "cat_file", start=start, end=stop))

    def read_locally() -> bytes:
        # Non-blocking, or a named pipe among the images would wait for ever.
        with open(
            url, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)
        ) as file:
            if start:
                file.seek(start)
            if stop is None or stop >= os.fstat(file.fileno()).st_size:
                return file.read() or b""
            return file.read(stop - (start or 0))

    return retry(read_locally, url)


@contextmanager
def ranges(url: str) -> Iterator[Callable[[int, int], bytes]]:
    """Give a function that reads the file from a start up to a stop, for several small reads."""
    if not is_local(url):
        yield lambda start, stop: read(url, start, stop)
        return
    descriptor = os.open(url, os.O_RDONLY)
    try:
        yield lambda start, stop: os.pread(descriptor, stop - start, start)
    finally:
        os.close(descriptor)


def exists(url: str) -> bool:
    if is_local(url):
        return os.path.exists(url)
    try:
        _remotely(url, "info")  # fsspec's own `exists` answers False to a time-out
    except FileNotFoundError:
        return False
    return True


def names(folder: str) -> list[str]:
    """The sorted names in a folder; none if it is missing."""
    try:
        paths = os.listdir(folder) if is_local(folder) else _remotely(folder, "ls", detail=False)
    except FileNotFoundError:
        return []
    return sorted(path.rstrip("/").rpartition("/")[2] for path in paths if path[-1] != "/")


def remove(url: str) -> None:
    """Delete a file, if it is there."""
    with suppress(FileNotFoundError):
        if is_local(url):
            os.unlink(url)
        else:
            _remotely(url, "rm_file")


def remove_partial_files(folder: str) -> None:
    """Clear away what killed writers left. A writer that is still at work sees a passing fault."""
    for name in filter(is_partial, names(folder) if is_local(folder) else ()):
        remove(join(folder, name))


def is_partial(name: str) -> bool:
    """Whether the name is that of a write in progress, or of one that a kill cut short."""
    return _PARTIAL.fullmatch(name) is not None


@contextmanager
def _writing(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = TransientError if _is_transient(error) else RegionmillError
        raise kind(f"{redact(url)}: cannot write: {describe(error)}") from None


@contextmanager
def _partial_file(path: str, publish: Callable[[str, str], None]) -> Iterator[IO[bytes]]:
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".{name[:48]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        with open(temporary, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            publish(temporary, path)
        except FileNotFoundError:
            raise OSError(errno.EAGAIN, "another run removed the partial file") from None
    finally:
        remove(temporary)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot sync a folder
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic(url: str) -> Iterator[IO[bytes]]:
    """Open a file that appears under its name whole and on disk, or not at all."""
    with _writing(url):
        if is_local(url):
            with _partial_file(url, os.replace) as file:
                yield file
            return
        # A stream that broke could not be sent again, so the bytes wait in a local file.
        with tempfile.NamedTemporaryFile(prefix="regionmill-") as spool:
            yield spool
            spool.flush()
            fs, path = filesystem(url)
            retry(lambda: fs.put_file(spool.name, path), url)


def write(url: str, data: bytes, *, replace: bool = True) -> None:
    """Write a file atomically. Without `replace`, the first of several writers wins."""

    def write_locally() -> None:
        with _partial_file(url, os.replace if replace else _link) as file:
            file.write(data)

    with _writing(url), suppress(*([] if replace else [FileExistsError])):
        if is_local(url):
            retry(write_locally, url)
        else:
            _remotely(url, "pipe_file", data, mode="overwrite" if replace else "create")


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # the target exists, or the file system has no hard links
        if not os.path.exists(target):
            os.replace(source, target)


def resolve(root: str, name: str) -> str:
    """`name` under `root`, unless it is absolute."""
    return name if "://" in name else posixpath.join(root, name)


def extension(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def is_hidden(relative: str) -> bool:
    return _HIDDEN.search(relative) is not None


def refusal(url: str, cause: object) -> RegionmillError:
    """An error that names a file and a cause, without credentials."""
    return RegionmillError(redact(f"{url}: {cause}"))


@contextmanager
def refusing(url: str) -> Iterator[None]:
    """Turn a failure to read `url` into one clear line."""
    try:
        yield
    except FileNotFoundError:
        raise refusal(url, "no such file or folder") from None
    except OSError as error:
        raise refusal(error.filename or url, describe(error)) from None


def is_folder(url: str) -> bool:
    return _type_of(url) == "directory"


def is_file(url: str) -> bool:
    return _type_of(url) == "file"


def _type_of(url: str) -> str | None:
    if is_local(url):
        return "directory" if os.path.isdir(url) else "file" if os.path.exists(url) else None
    fs, path = filesystem(url)
    with refusing(url):
        try:
            return retry(lambda: fs.info(path), url)["type"]
        except FileNotFoundError:
            return None


def walk(root: str, extensions: Collection[str]) -> list[str]:
    """The sorted relative paths of the visible files under `root` that have such an extension."""
    with refusing(root):
        found = _walk_remote(root) if "://" in root else _walk_local(root, "", frozenset())
        return sorted(name for name in found if extension(name) in extensions)


def _walk_local(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if any(os.path.commonpath([real, ancestor]) == real for ancestor in ancestors):
        return  # a link back to a folder above: a loop
    with os.scandir(folder) as entries:
        for entry in entries:
            if _HIDDEN.match(entry.name):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                yield from _walk_local(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            elif entry.is_symlink() or entry.is_file():  # a broken link gets its error later
                yield prefix + entry.name


def _walk_remote(root: str) -> Iterator[str]:
    """One folder at a time, because fsspec keeps a large record for each file that it lists."""
    fs, top = filesystem(root)
    top = top.rstrip("/")
    pending = [top]
    while pending:
        folder = pending.pop()
        for entry in retry(partial(fs.ls, folder, detail=True), root):
            path = entry["name"].rstrip("/")
            name = path[len(top) :].lstrip("/")
            if len(path) <= len(folder) or not path.startswith(folder) or is_hidden(name):
                continue
            if entry["type"] == "directory":
                pending.append(path)
            else:
                yield name


def read_or_refuse(url: str) -> bytes:
    with refusing(url):
        return read(url)


def read_lines(url: str) -> Iterator[str]:
    """The lines of a text file that hold something, without the spaces around them."""
    try:
        for line in io.TextIOWrapper(io.BytesIO(read_or_refuse(url)), encoding="utf-8-sig"):
            if "\0" in line:
                raise UnicodeError
            if line := line.strip():
                yield line
    except UnicodeError:
        raise refusal(url, NOT_UTF8) from None


def read_json(url: str, **options: Any) -> Any:
    try:
        return json.loads(read_or_refuse(url), **options)
    except UnicodeError:
        raise refusal(url, NOT_UTF8) from None
    except (ValueError, RecursionError) as error:
        raise refusal(url, f"not valid JSON: {error}") from None
