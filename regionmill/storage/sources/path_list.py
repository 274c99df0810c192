"""A text file with one image path or URL on each line, perhaps among other columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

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
    rows = (line for line in files.read_lines(url) if line.strip(',;"\t '))  # not only empty cells
    lines = [line for line in rows if not _is_comment(line, origin, passed_over)]
    if lines and lines[0].lower().startswith(("<!doctype", "<html")):
        raise files.refusal(url, "is a web page; name a list of the images' URLs, one on each line")
    header = ""
    for _ in range(files.MAX_HEADINGS):
        if len(lines) < 2 or not _is_heading(lines[0], origin):
            break
        header = lines.pop(0)
    delimiter = re.search("[,;\t]", header)
    if delimiter:
        return list(_image_column(url, header, lines, delimiter[0], origin))
    leading = _count_leading_columns(lines, origin)
    return [_path_in(_after_columns(line, leading), origin) for line in lines]


def spread(names: Sequence[str]) -> Sequence[str]:
    """Return a few names from all over a list."""
    return names[:: max(1, len(names) // _PROBES)]


def any_exists(origin: Origin, keys: Sequence[str]) -> bool:
    """Whether one of these images can be found. A dead host counts as no."""
    for key in keys:
        url = origin.url(key)
        if not files.is_local(url):
            files.refuse_credentials([key])  # before they are sent anywhere
        is_there = files.is_file if files.is_local(url) else files.exists
        with suppress(OSError):
            if is_there(url):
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
        files.exists(first)  # raises if a server is at fault
    except OSError as error:
        advice = files.describe(error)
    raise files.refusal(name, f"found none of the images that it lists, such as {first}; {advice}")


def _names_an_image(text: str) -> bool:
    if "://" in text:
        text, _, _query = text.partition("?")
    return files.extension(text) in images.EXTENSIONS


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
    quoted = _QUOTED.fullmatch(line)
    if quoted:
        return quoted["path"].strip()
    if line.count(".") == 1 and _names_an_image(line):  # most lines, and much faster to tell
        return line
    columns = _BEFORE_COLUMNS.fullmatch(line)
    if columns is None or (_names_an_image(line) and any_exists(origin, [line])):
        return line
    return columns["path"]


def _image_column(
    url: str, header: str, lines: list[str], delimiter: str, origin: Origin
) -> Iterator[str]:
    """Yield the image in each row of a table. A column of masks is taken last."""
    headings = enumerate(header.split(delimiter))
    mask_columns = {column for column, heading in headings if names_an_annotation(heading)}
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            columns = sorted(range(len(row)), key=lambda column: column in mask_columns)
            key = _image_among([row[column].strip() for column in columns], origin)
            if key is None:
                raise files.refusal(url, f"the row {delimiter.join(row)!r} names no image")
            yield key
    except csv.Error as error:
        raise files.refusal(url, error) from None


def _image_among(cells: list[str], origin: Origin) -> str | None:
    """Return the first image's name among a row's cells, or else the first URL or existing file."""
    for cell in cells:
        if _names_an_image(cell):
            return cell
    for cell in cells:
        if not files.is_local(cell):
            return cell
    for cell in cells:
        if cell and any_exists(origin, [cell]):
            return cell
    path = _path_in(cells[0], origin)  # the row may have another delimiter than the header
    return path if _names_an_image(path) else None
