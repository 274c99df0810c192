"""One-line messages that name a file and a cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from regionmill.errors import RegionmillError
from regionmill.storage.files.credentials import redact

_LONGEST_MESSAGE = 1000


def describe(error: BaseException) -> str:
    """Return the cause of an error as one line, without credentials."""
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redact(" ".join(str(cause).split()))


def refusal(url: str, cause: object) -> RegionmillError:
    """Return an error that names a file and a cause, briefly and without credentials."""
    message = redact(f"{url}: {cause}")
    if len(message) > _LONGEST_MESSAGE:  # a cause may quote the file
        half = _LONGEST_MESSAGE // 2
        message = f"{message[:half]} ... {message[-half:]}"
    return RegionmillError(message)


@contextmanager
def refusing(url: str) -> Iterator[None]:
    """Turn an `OSError` in reading `url` into a `refusal`."""
    try:
        yield
    except FileNotFoundError:
        raise refusal(url, "no such file or folder") from None
    except OSError as error:
        raise refusal(error.filename or url, describe(error)) from None
