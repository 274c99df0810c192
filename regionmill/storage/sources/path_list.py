"""A text file with one image path or URL on each line, perhaps among other columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

from regionmill.storage import files, images
from regionmill.storage.sources.source import Origin

_EXTENSION = "|".join(re.escape(extension) for extension in sorted(images.EXTENSIONS))
_QUOTED = re.compile(r"""(["'])(?P<path>.+?)\1(?:[\s,;].*)?""")
_BEFORE_COLUMNS = re.compile(rf"(?P<path>.*?(?:{_EXTENSION}))[\s,;|].*", re.IGNORECASE)
_PROBES = 20  # lines to try before concluding that the list points at the wrong place


def read(url: str, origin: Origin) -> list[str]:
    """The paths in a list. Comments, and a title or header above the first path, are skipped."""
    lines = (line for line in files.read_lines(url) if not _is_filler(line))
    top, header = list(islice(lines, files.MAX_HEADINGS + 1)), ""
    while len(top) > 1 and _is_heading(top[0], origin):
        header = top.pop(0)
    if delimiter := re.search("[,;\t]", header):
        keys = list(_column(url, chain(top, lines), delimiter[0], origin))
    else:
        keys = [_path_in(line, origin) for line in chain(top, lines)]
    for key in keys:
        if "://" in key and files.without_credentials(key) != key:
            raise files.refusal(url, f"{key} holds credentials, which a store must not keep")
    probes = keys[:: max(1, len(keys) // _PROBES)]
    if keys and not any(files.is_file(origin.url(key)) for key in probes):
        cause = f"found none of the images that it lists, such as {origin.url(keys[0])}"
        raise files.refusal(url, f"{cause}; --images names the folder that paths start from")
    return keys


def _names_an_image(text: str) -> bool:
    return files.extension(text) in images.EXTENSIONS


def _is_filler(line: str) -> bool:
    if line[0] == "#":
        return line[1:2].isspace() or not _names_an_image(line)
    return not line.strip(',;"\t ')


def _is_heading(line: str, origin: Origin) -> bool:
    looks_like_a_path = re.search(rf"{_EXTENSION}|^\S*/\S*$", line, re.IGNORECASE)
    return not looks_like_a_path and not files.is_file(origin.url(_path_in(line, origin)))


def _path_in(line: str, origin: Origin) -> str:
    """The line without its quotes, and without what follows the path, such as a class index."""
    if quoted := _QUOTED.fullmatch(line):
        return quoted["path"].strip()
    if line.count(".") == 1 and _names_an_image(line):  # most lines, and much faster to tell
        return line
    columns = _BEFORE_COLUMNS.fullmatch(line)
    if columns is None or (_names_an_image(line) and files.is_file(origin.url(line))):
        return line
    return columns["path"]


def _column(url: str, lines: Iterator[str], delimiter: str, origin: Origin) -> Iterator[str]:
    """Under a table's header, each row's first cell that names an image."""
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            cells = [cell.strip() for cell in row]
            existing = (cell for cell in cells if cell and files.is_file(origin.url(cell)))
            key = next(chain(filter(_names_an_image, cells), existing), "")
            if not key and not _names_an_image(key := _path_in(cells[0], origin)):
                raise files.refusal(url, f"the row {delimiter.join(row)!r} names no image")
            yield key
    except csv.Error as error:
        raise files.refusal(url, error) from None
