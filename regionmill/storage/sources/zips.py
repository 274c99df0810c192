"""Index and read the images in a zip. A span is a header's offset and the compressed length."""

import errno
import io
import lzma
import posixpath
import stat
import struct
import zipfile
import zlib

from regionmill.storage import files, images
from regionmill.storage.sources.classes import Classes
from regionmill.storage.sources.members import LARGEST_FILE, Members, Span, cut_short, too_large
from regionmill.storage.sources.passed_over import PassedOver

HEADER_ROOM = 1024  # read beyond a member's length, since its header's own length is not known
_HEADER = struct.Struct("<4s2xHH4xI8xHH")  # mark, flags, method, CRC, lengths of name and extra
_HEADER_MARK, _TRAILER_MARK = b"PK\3\4", b"PK\7\x08"
_TRAILER_BYTES = 8  # its optional mark, and the CRC
_ENCRYPTED, _CRC_IN_TRAILER = 0x1, 0x8
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, NotImplementedError)


def index(url: str, name: str, passed_over: PassedOver) -> Members:
    """List the images in the zip at `url`, with keys that start with `name`.

    Raises
    ------
    RegionmillError
        If the archive is cut short, damaged or encrypted, or its compression is unknown.
    """
    try:
        with files.open_file(url) as file, zipfile.ZipFile(file) as archive:
            entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise files.refusal(url, f"truncated or damaged zip: {error}") from None
    keys, spans, sizes = [], [], []
    for entry in entries:
        path = posixpath.normpath(entry.filename.replace("\\", "/")).lstrip("/")
        key = f"{name}/{path}"
        if entry.filename.endswith("/") or not passed_over.admits(path, f"{name}/"):
            continue
        if files.extension(key) not in images.EXTENSIONS:
            passed_over.add(key, "an archive inside a zip; unpack it")
        elif stat.S_ISLNK(entry.external_attr >> 16):
            passed_over.add(key, "a link inside a zip")
        elif entry.flag_bits & _ENCRYPTED:
            raise files.refusal(url, f"{path} is encrypted; unpack this archive")
        elif entry.compress_type not in _METHODS:
            raise files.refusal(url, f"{path} has an unusual compression; unpack this archive")
        else:
            keys.append(key)
            spans.append((entry.header_offset, entry.compress_size))
            sizes.append(entry.file_size)
    return Members.of(keys, spans, sizes, Classes.unlabelled(len(keys)))


def unpack(url: str, span: Span, record: bytes) -> bytes:
    """Return a member's content, given the bytes of its span and `HEADER_ROOM` more.

    `zipfile.ZipFile` would first read the directory of the whole archive, in every process.
    """
    offset, length = span
    if len(record) < _HEADER.size:
        raise cut_short(url)
    mark, flags, method, crc, name_length, extra_length = _HEADER.unpack_from(record)
    if mark != _HEADER_MARK:
        raise _damaged(url)
    start = _HEADER.size + name_length + extra_length
    stop = start + length
    if len(record) < stop + _TRAILER_BYTES:
        record = files.read(url, offset, offset + stop + _TRAILER_BYTES)
    if len(record) < stop + _TRAILER_BYTES:
        raise cut_short(url)
    if flags & _CRC_IN_TRAILER:
        trailer = record[stop : stop + _TRAILER_BYTES].removeprefix(_TRAILER_MARK)
        crc = int.from_bytes(trailer[:4], "little")

    entry = zipfile.ZipInfo()
    entry.compress_type, entry.compress_size, entry.CRC = method, length, crc
    entry.file_size = LARGEST_FILE + 1  # only an upper bound: the header need not give it
    try:
        with zipfile.ZipExtFile(io.BytesIO(record[start:stop]), "r", entry) as member:
            content = member.read(LARGEST_FILE)
    except _DAMAGE:
        raise _damaged(url) from None
    if len(content) >= LARGEST_FILE:
        raise too_large()
    return content


def _damaged(url: str) -> OSError:
    name = posixpath.basename(url)
    return OSError(errno.EIO, f"the archive {name} is damaged here, or has changed")
