"""The one file-system interface: bytes at a local path or an fsspec URL.

A `url` is what `normalize` returns: an absolute path or a URL. Time-outs are retried, writes
are atomic, and no error holds a credential.

A failure to read leaves as an `OSError`, so that the caller can decide what it means; `refusing`
turns it into a message for the user. Storage that keeps failing raises `TransientError`.
"""

from regionmill.storage.files.credentials import redact, refuse_credentials, without_credentials
from regionmill.storage.files.listing import (
    FileInfo,
    can_list,
    exists,
    glob,
    is_file,
    is_folder,
    names,
    scan,
    stat,
    stat_many,
    walk,
)
from regionmill.storage.files.locations import (
    Location,
    extension,
    is_hidden,
    is_junk,
    is_local,
    join,
    normalize,
    resolve,
)
from regionmill.storage.files.messages import describe, refusal, refusing
from regionmill.storage.files.reading import RangeReader, open_file, ranges, read, read_or_refuse
from regionmill.storage.files.remote import TransientError, filesystem, retry
from regionmill.storage.files.text import MAX_HEADINGS, NOT_UTF8, read_json, read_lines
from regionmill.storage.files.writing import (
    atomic,
    is_partial,
    remove,
    remove_partial_files,
    sync,
    write,
)

__all__ = [
    "MAX_HEADINGS",
    "NOT_UTF8",
    "FileInfo",
    "Location",
    "RangeReader",
    "TransientError",
    "atomic",
    "can_list",
    "describe",
    "exists",
    "extension",
    "filesystem",
    "glob",
    "is_file",
    "is_folder",
    "is_hidden",
    "is_junk",
    "is_local",
    "is_partial",
    "join",
    "names",
    "normalize",
    "open_file",
    "ranges",
    "read",
    "read_json",
    "read_lines",
    "read_or_refuse",
    "redact",
    "refusal",
    "refuse_credentials",
    "refusing",
    "remove",
    "remove_partial_files",
    "resolve",
    "retry",
    "scan",
    "stat",
    "stat_many",
    "sync",
    "walk",
    "without_credentials",
    "write",
]
