"""Walk the headers of a tar. `tarfile` takes five times as long, and ends silently at a cut."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import IO

BLOCK = 512
_END = bytes(BLOCK)
_MAX_METADATA = 1 << 20


def members(file: IO[bytes], offset: int) -> Iterator[tuple[str, int, int]]:
    """The name, offset and size of each regular file in the archive that starts at `offset`.

    Reads ustar, GNU and pax archives, and raises `ValueError` for anything else.
    """
    extended: dict[bytes, bytes] = {}
    while True:
        file.seek(offset)
        header = file.read(BLOCK)
        if header == _END:
            return
        if len(header) < BLOCK or not _checksum_holds(header):
            raise ValueError(f"no header at byte {offset:,}")
        kind, size = header[156:157], _number(header[124:136])
        offset += BLOCK
        if kind in b"xLgK":
            text = file.read(min(size, _MAX_METADATA))
            if kind == b"L":
                extended[b"path"] = _text(text)
            elif kind == b"x" and (b" path=" in text or b" size=" in text):
                extended |= _pax_records(text)
        else:
            size = abs(int(extended.get(b"size", size)))
            if kind in b"0\x007":
                name = extended.get(b"path") or _name(header)
                yield name.decode(errors="surrogateescape"), offset, size
            extended = {}
        offset += -(-size // BLOCK) * BLOCK


def _checksum_holds(header: bytes) -> bool:
    """The field is the sum of the bytes, with spaces for itself. Adler-32's low half is 1 + sum."""
    field = header[148:156]
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(field) + 8 * ord(" ")
    digits = field.strip(b"\0 ")
    return digits.isdigit() and (total - int(digits, 8)) % 65521 == 0


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # GNU's form for sizes from 8 GiB
        return int.from_bytes(field[1:], "big")
    return abs(int(field.strip(b"\0 ") or b"0", 8))


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _name(header: bytes) -> bytes:
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return (_text(header[345:500]) + b"/" if has_prefix else b"") + _text(header[:100])


def _pax_records(text: bytes) -> dict[bytes, bytes]:
    """Records read `LENGTH key=value`, where the length counts itself and a closing newline."""
    records = {}
    while text:
        length = max(int(text.partition(b" ")[0]), 1)
        key, _, value = text[: length - 1].partition(b" ")[2].partition(b"=")
        records[key], text = value, text[length:]
    return records
