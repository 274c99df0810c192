"""Paths and URLs as text. Nothing here touches a file."""

import os
import posixpath
import re

from regionmill.storage.files.messages import refusal

Location = str | os.PathLike[str]  # a path or URL, as a user gives it

_PROTOCOL = re.compile(r"([A-Za-z][\w+.-]*)://")
# Such as `simplecache::s3://a` or `zip://*.jpg::a.zip`, but not a file named `a::b.jpg`.
_CHAINED = re.compile(r"^(?:\w+::)+\w+://|://.*::(?:\w+://|/)|^\w+cache::|^(?:zip|tar)://.*::")
# What archivers and network drives leave in a folder: never a user's picture.
_JUNK = re.compile(r"(?:^|/)(?:\._|__MACOSX|@eaDir|lost\+found)")


def protocol(url: str) -> str:
    """Return a URL's protocol in lower case, such as "s3", or "" for a local path."""
    found = _PROTOCOL.match(url)
    return found[1].lower() if found else ""


def is_local(url: str) -> bool:
    return _PROTOCOL.match(url) is None


def is_web(url: str) -> bool:
    return protocol(url) in ("http", "https")


def normalize(location: Location) -> str:
    """Return an absolute local path with forward slashes, or the URL without a closing slash.

    Raises
    ------
    RegionmillError
        For a chained fsspec URL. Its caches would hide changes to a store or a source.
    """
    text = os.fspath(location)
    if _CHAINED.search(text):
        raise refusal(text, "chained URLs (with ::) are not supported; name the file or folder")
    text = text.removeprefix("file://")
    if not is_local(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/")


def join(folder: str, *parts: str) -> str:
    """Append names to a folder, whatever they look like."""
    return "/".join([folder.rstrip("/"), *parts])


def resolve(folder: str, name: str) -> str:
    """Return the URL of a name that a user wrote: under `folder`, unless the name is absolute."""
    is_absolute = name.startswith("/") or not is_local(name) or os.path.isabs(name)
    return name if is_absolute else join(folder, name)


def extension(name: str) -> str:
    """Return the last extension in lower case, with its dot."""
    return posixpath.splitext(name)[1].lower()


def is_junk(relative: str) -> bool:
    """Whether a relative path is, or lies in, the bookkeeping of an archiver or a drive."""
    return _JUNK.search(relative) is not None


def is_hidden(relative: str) -> bool:
    """Whether a relative path is junk, or has a part that starts with a dot."""
    return relative.startswith(".") or "/." in relative or is_junk(relative)
