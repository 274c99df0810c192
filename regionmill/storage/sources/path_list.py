"""A text file with one image path or URL on each line, perhaps among other columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from regionmill.storage import files, images
from regionmill.storage.sources.origin import Origin
from regionmill.storage.sources.passed_over import PassedOver, names_an_annotation

_EXTENSION = "|".join(re.escape(extension) for extension in sorted(images.EXTENSIONS))
_HAS_EXTENSION = re.compile(_EXTENSION, re.IGNORECASE)
_QUOTED = re.compile(r"""(["'])(?P<path>.+?)\1(?:[\s,;].*)?""")
_BEFORE_COLUMNS = re.compile(rf"(?P<path>.*?(?:{_EXTENSION}))[\s,;|].*", re.IGNORECASE)
_SEPARATOR = re.compile(r"\s*[,;|]\s*|\s+")
_MAX_LEADING_COLUMNS = 3  # MXNet's lists have an index and a label before the path
_PROBES = 20  # names to try before concluding that a list points at the wrong place


def read(url: str, origin: Origin, passed_over: PassedOver) -> list[str]:
    """Return the paths in a list, without its comments, title, header and other columns."""
    rows = (line for line in files.read_lines(url) if line.strip(',;"\t '))
    lines = (line for line in rows if not _is_comment(line, origin, passed_over))
    top, header = list(islice(lines, files.MAX_HEADINGS + 1)), ""
    if top and top[0].lower().startswith(("<!doctype", "<html")):
        raise files.refusal(url, "is a web page; name a list of the images' URLs, one on each line")
    while len(top) > 1 and _is_heading(top[0], origin):
        header = top.pop(0)
    if delimiter := re.search("[,;\t]", header):
        return list(_image_column(url, header, chain(top, lines), delimiter[0], origin))
    body = [*top, *lines]
    leading = _count_leading_columns(body, origin)
    return [_path_in(_after_columns(line, leading), origin) for line in body]


def spread(names: Sequence[str]) -> Sequence[str]:
    """Return a few names from all over a list."""
    return names[:: max(1, len(names) // _PROBES)]


def any_exists(origin: Origin, keys: Sequence[str]) -> bool:
    """Whether one of these images can be found. A dead host counts as no."""
    for key in keys:
        url = origin.url(key)
        with suppress(OSError):
            if not files.is_local(url):
                files.refuse_credentials([key])
                if files.exists(url):
                    return True
            elif files.is_file(url):
                return True
    return False


def check_some_exist(name: str, origin: Origin, keys: list[str]) -> None:
    """Refuse a list that points at the wrong place. A few missing images only fail alone."""
    if not keys or any_exists(origin, spread(keys)):
        return
    first = origin.url(keys[0])
    advice = "--images names the folder that paths start from"
    try:
        if files.is_folder(first):
            advice = "that is a folder, and a list names files"
        files.exists(first)
    except OSError as error:
        advice = files.describe(error)
    raise files.refusal(name, f"found none of the images that it lists, such as {first}; {advice}")


def _names_an_image(text: str) -> bool:
    return files.extension(text.partition("?")[0] if "://" in text else text) in images.EXTENSIONS


def _is_comment(line: str, origin: Origin, passed_over: PassedOver) -> bool:
    """Whether a line starts with `#`, and is not the name of a file that does."""
    if not line.startswith("#") or any_exists(origin, [_path_in(line, origin)]):
        return False
    if _HAS_EXTENSION.search(line):
        passed_over.add(line, "a comment, since no file has that name")
    return True


def _is_heading(line: str, origin: Origin) -> bool:
    looks_like_a_path = _HAS_EXTENSION.search(line) or re.search(r"://|^\S*/\S*$", line)
    return not looks_like_a_path and not any_exists(origin, [_path_in(line, origin)])


def _count_leading_columns(lines: list[str], origin: Origin) -> int:
    """Return how many columns, such as an id, must be dropped for the lines to name files."""
    probes = spread(lines)
    if all(_SEPARATOR.search(line) for line in probes):
        for count in range(_MAX_LEADING_COLUMNS + 1):
            keys = [_path_in(_after_columns(line, count), origin) for line in probes]
            if any_exists(origin, keys):
                return count
    return 0


def _after_columns(line: str, count: int) -> str:
    return _SEPARATOR.split(line, maxsplit=count)[-1] if count else line


def _path_in(line: str, origin: Origin) -> str:
    """Return the line without its quotes, and without what follows the path, such as a class."""
    if quoted := _QUOTED.fullmatch(line):
        return quoted["path"].strip()
    if line.count(".") == 1 and _names_an_image(line):  # most lines, and much faster to tell
        return line
    columns = _BEFORE_COLUMNS.fullmatch(line)
    if columns is None or (_names_an_image(line) and any_exists(origin, [line])):
        return line
    return columns["path"]


def _image_column(
    url: str, header: str, lines: Iterator[str], delimiter: str, origin: Origin
) -> Iterator[str]:
    """Under a table's header, yield each row's first cell that names an image, masks last."""
    are_masks = [names_an_annotation(heading) for heading in header.split(delimiter)]
    mask_columns = {column for column, is_mask in enumerate(are_masks) if is_mask}
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            columns = sorted(range(len(row)), key=mask_columns.__contains__)
            cells = [row[column].strip() for column in columns]
            urls = (cell for cell in cells if not files.is_local(cell))
            existing = (cell for cell in cells if cell and any_exists(origin, [cell]))
            key = next(chain(filter(_names_an_image, cells), urls, existing), "")
            if not key and not _names_an_image(key := _path_in(row[0].strip(), origin)):
                raise files.refusal(url, f"the row {delimiter.join(row)!r} names no image")
            yield key
    except csv.Error as error:
        raise files.refusal(url, error) from None
