"""The index beside each export: a line that says what the export is, then a line per image.

It is also the proof that an output is ours to replace.
"""

import json
from contextlib import suppress
from typing import Any

from regionmill.storage import files

NAME = "index.jsonl"
_MARK, _VERSION = "regionmill_export", 1


def location(out: str, is_folder: bool) -> str:
    return files.join(out, NAME) if is_folder else f"{out}.{NAME}"


def line(**fields: Any) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def header(about: dict[str, Any], finished: bool) -> bytes:
    return line(**{_MARK: _VERSION}, **about, finished=finished)


def claim(out: str, is_folder: bool, about: dict[str, Any]) -> None:
    """Refuse an output that holds anything but an export of these images in this format."""
    url = location(out, is_folder)
    if files.is_file(out) if is_folder else files.is_folder(out):
        wanted, found = ("folder", "file") if is_folder else ("file", "folder")
        raise files.refusal(out, f"is a {found}, but --format {about['format']} writes a {wanted}")
    with files.refusing(out):
        if is_folder:
            taken = not all(files.is_partial(name) for name in files.names(out))
        else:
            taken = files.exists(out)
        earlier = _read_header(url)
        if not earlier and files.exists(url):
            raise files.refusal(url, "is no export's index: remove it, or choose another name")
    if taken and any(earlier.get(name) != about[name] for name in ("format", "list_digest")):
        cause = f"holds something other than a {about['format']} export of these images"
        raise files.refusal(out, f"{cause}: remove it, or choose another name")


def _read_header(url: str) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        first = json.loads(files.read(url, 0, 1 << 16).partition(b"\n")[0])
        if isinstance(first, dict) and _MARK in first:
            return first
    return {}
