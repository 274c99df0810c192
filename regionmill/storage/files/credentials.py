"""Keep passwords, tokens and signatures out of stores, logs and messages."""

import os
import re
from collections.abc import Iterable

from regionmill.errors import RegionmillError

# `token@` or `user:password@`. A password may hold slashes, but `host:80/a@2x.png` has none.
_URL_USER = re.compile(r"(?<=://)(?:[^/\s@]*|[^/\s@:]*:(?!\d+/)[^\s@]*)@")
# `?name=value...`, up to where the URL ends within a message. A `?` alone is a wildcard.
_URL_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"=]*=[^\s'\"]*?(?=:?(?:[\s'\"]|$))")
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|FSSPEC_.*_KEY")
# A query's parameter is a secret if its name says so, or if its value is long enough to be one.
_SECRET_PARAMETER = re.compile(
    r"[?&](?:[^=&]*(?:sig|token|key|secret|auth|cred|pass|pw|session|code)[^=&]*=|[^=&]*=[^&]{16})",
    re.IGNORECASE,
)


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


def refuse_credentials(keys: Iterable[str]) -> None:
    """Check that images' keys are safe to store. A query such as `?width=640` is.

    Raises
    ------
    RegionmillError
        If a key is a URL with a user, a password, a token or a signature.
    """
    for key in keys:
        if "://" in key and (_URL_USER.search(key) or _SECRET_PARAMETER.search(key)):
            raise RegionmillError(
                f"{redact(key)} holds credentials, which a store would keep as the image's key; "
                "give them through fsspec's configuration instead"
            )
