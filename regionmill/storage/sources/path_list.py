"""A text file with one image path or URL on each line."""

from __future__ import annotations

import re

from regionmill.storage import files, images, paths
from regionmill.storage.sources.source import Origin

_EXTENSION = "|".join(re.escape(extension) for extension in sorted(images.EXTENSIONS))
# A path, perhaps quoted, perhaps followed by further columns such as ImageNet's class index.
_QUOTED = re.compile(r"""(["'])(?P<path>.+?)\1(?:[\s,;].*)?""")
_BARE = re.compile(rf"(?P<path>.*?(?:{_EXTENSION}))\s*[\s,;|].*", re.IGNORECASE)
_PROBES = 20  # lines to try before concluding that the list points at the wrong place


def read(url: str, origin: Origin) -> list[str]:
    """The paths in a list. Comments, and a title or header above the first path, are skipped."""
    keys = [key for line in paths.read_lines(url) if (key := _path_in(line))]
    header = 0
    while header < min(len(keys) - 1, 3) and _is_heading(keys[header], origin):
        header += 1
    del keys[:header]
    for key in keys:
        if "://" in key and files.without_credentials(key) != key:
            raise paths.refusal(url, f"{key} holds credentials, which a store must not keep")
    probes = keys[:: max(1, len(keys) // _PROBES)]
    if keys and not any(paths.is_file(origin.url(key)) for key in probes):
        cause = f"found none of the images that it lists, such as {origin.url(keys[0])}"
        raise paths.refusal(url, f"{cause}; --images names the folder that paths start from")
    return keys


def _path_in(line: str) -> str:
    if quoted := _QUOTED.fullmatch(line):
        return quoted["path"].strip()
    if paths.extension(line) in images.EXTENSIONS:
        return "" if line.startswith("# ") else line
    if line.startswith("#") or not line.strip(',;"\t'):
        return ""
    bare = _BARE.fullmatch(line)
    return bare["path"] if bare else line


def _is_heading(line: str, origin: Origin) -> bool:
    looks_like_a_path = paths.extension(line) in images.EXTENSIONS or (
        "/" in line and " " not in line
    )
    return not looks_like_a_path and not paths.is_file(origin.url(line))
