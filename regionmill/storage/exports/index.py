"""The index of an export: a line that says what the export is, then a line for each image.

It tells `evaluate` which image each id means, and is the proof that an output is ours to replace.
"""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import IO, NamedTuple

from regionmill.storage import files

NAME = "index.jsonl"
_MARK, _VERSION = "regionmill_export", 1
_HEADER_BYTES = 1 << 16
_END_BYTES = 1 << 16  # of each end of an exported file, in its fingerprint
_CHECKSUM_STEP = 8 << 20


class Row(NamedTuple):
    """One exported image."""

    key: str
    image_id: int | str
    orientation: str  # the frame of its proposals in the export
    exif: int = 1
    name: str = ""  # its file in the export, or its key in MMDetection's pickle
    files: Sequence[str] = ()  # any further files: a copy of the image, or its crops
    checksums: Sequence[int] = ()  # of `own_files`, which show if the user has edited one

    @property
    def own_files(self) -> list[str]:
        """The image's files in an exported folder."""
        return [self.name, *self.files] if self.name else list(self.files)

    def line(self, usual_orientation: str) -> bytes:
        """The row as a line of JSON, without the fields that have their usual values."""
        usual = {"orientation": usual_orientation, **self._field_defaults}
        found = {name: value for name, value in self._asdict().items() if value != usual.get(name)}
        return json.dumps(found).encode() + b"\n"


@dataclass(frozen=True)
class Header:
    """What an export is."""

    format: str
    store: str
    list_digest: str
    orientation: str
    top_k: int | None
    filters: Mapping[str, object]
    root: str = ""  # of the images; release 0.1 did not note it
    relative_store: str = ""  # from the export, if both are local: it holds when they move together
    failed: Sequence[str] = ()  # the keys of the images that have no proposals
    finished: bool = False
    fingerprint: str = ""  # of the exported file; a folder has none
    checksum: int | None = None  # of all of that file, unless it is too large to edit by hand

    def line(self) -> bytes:
        return json.dumps({_MARK: _VERSION, **vars(self)}).encode() + b"\n"

    def is_from(self, store: str, list_digest: str, root: str) -> bool:
        """Whether this is an export of that store, or of another store of the same images.

        Equal lists are not enough, since two folders may hold the same names.
        """
        return self.store == store or (self.list_digest == list_digest and self.root in ("", root))


@dataclass(frozen=True)
class Index(Header):
    """An index as it was read: its header's fields, and its rows."""

    rows: tuple[Row, ...] = ()

    @property
    def header(self) -> Header:
        return Header(**{field.name: getattr(self, field.name) for field in fields(Header)})


def location(out: str, is_folder: bool) -> str:
    """Where the index of the export `out` lies."""
    return files.join(out, NAME) if is_folder else f"{out}.{NAME}"


def read(out: str) -> Index | None:
    """Return the index of the export `out`, a file or a folder.

    Returns None if it has none, or if another file has taken the export's place since.
    """
    is_folder = files.is_folder(out)
    url = location(out, is_folder)
    with files.refusing(url):
        header = read_header(url)
        if header is None or not (is_folder or describes(header, out)):
            return None
        lines = files.read(url).splitlines()[1:]
    try:
        usual = {"orientation": header.orientation}
        rows = tuple(Row(**(usual | json.loads(line))) for line in lines if line.strip())
    except (ValueError, TypeError, RecursionError):
        raise files.refusal(url, "is a damaged index: remove the export, and repeat it") from None
    return Index(**vars(header), rows=rows)


def read_header(url: str) -> Header | None:
    """Return the first line of the index at `url`, or None if that is no index."""
    with suppress(FileNotFoundError, ValueError, TypeError, RecursionError):
        start = files.read(url, 0, _HEADER_BYTES)
        if start.startswith(f'{{"{_MARK}":'.encode()):
            if b"\n" not in start:  # it lists many failed images
                start = files.read(url)
            first = json.loads(start.partition(b"\n")[0])
            known = {field.name for field in fields(Header)}
            return Header(**{name: first[name] for name in first if name in known})
    return None


def write(url: str, header: Header, lines: Iterable[bytes]) -> None:
    """Write an index atomically."""
    with files.atomic(url) as file:
        file.write(header.line())
        file.writelines(lines)


def describes(header: Header, out: str) -> bool:
    """Whether the file `out` is still the one that was exported, as far as the header tells."""
    if not header.fingerprint:
        return True
    length = int(header.fingerprint.partition("-")[0])
    try:
        start = files.read(out, 0, _END_BYTES)
        # A byte too many is asked for, so that a file that has grown differs too.
        end = files.read(out, max(length - _END_BYTES, 0), length + 1)
    except OSError:  # a server refuses a range that lies past a shorter file's end
        return False
    return _fingerprint(length, start, end) == header.fingerprint


def checksum(url: str) -> int:
    """Return the CRC-32 of a whole file, read a few megabytes at a time."""
    value = start = 0
    while True:
        data = files.read(url, start, start + _CHECKSUM_STEP)
        value = zlib.crc32(data, value)
        start += len(data)
        if len(data) < _CHECKSUM_STEP:
            return value


def fingerprint(file: IO[bytes]) -> str:
    """The length of a local file that has just been written, and a checksum of both its ends."""
    file.flush()
    length = file.tell()
    start = files.read(file.name, 0, _END_BYTES)
    return _fingerprint(length, start, files.read(file.name, max(length - _END_BYTES, 0), length))


def _fingerprint(length: int, start: bytes, end: bytes) -> str:
    return f"{length}-{zlib.crc32(start + end):08x}"
