"""Index the images in a tar, and in the tars inside it. A span is an offset and a length."""

import posixpath
import tarfile
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple

from regionmill.storage import files, images
from regionmill.storage.sources import webdataset
from regionmill.storage.sources.classes import Classes
from regionmill.storage.sources.members import Members, Span
from regionmill.storage.sources.passed_over import PassedOver
from regionmill.storage.threads import map_ahead

_REMOTE_READERS = 16
_REMOTE_BLOCK = 2 << 20  # headers lie an image apart: one request for many beats one for each
_LONGEST_LABEL = 256
_LONGEST_CHAIN = 40  # of links, as in Linux


class _File(NamedTuple):
    """An image or an archive in a tar."""

    key: str
    offset: int
    length: int
    label: str | None


def index(url: str, name: str, passed_over: PassedOver) -> Members:
    """List the images in the tar at `url`, with keys that start with `name`.

    Raises
    ------
    RegionmillError
        If the archive is cut short, damaged or compressed.
    """
    whole = _File(name, 0, files.stat(url).size, None)
    threads = 1 if files.is_local(url) else _REMOTE_READERS
    try:
        found = _images_in(url, whole, passed_over, threads)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise files.refusal(url, f"truncated, damaged or compressed tar: {error}") from None
    return Members.of(
        keys=[image.key for image in found],
        spans=[(image.offset, image.length) for image in found],
        sizes=[image.length for image in found],
        classes=Classes.of(image.label for image in found),
    )


def members(file: IO[bytes], start: int, stop: int) -> Iterator[tarfile.TarInfo]:
    """Yield the headers between two offsets, also those of tars appended to the first."""
    while start < stop:
        file.seek(start)
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
            while (member := archive.next()) is not None:
                if member.size < 0 or archive.offset > stop:
                    raise ValueError(f"it ends inside {member.name[:200]!r}")
                yield member
            start = archive.offset
        # `tarfile` stops in silence at a cut or a damaged header, so look for the closing zeros.
        file.seek(start)
        if start >= stop or file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"no header at byte {start:,}")
        start = _skip_zeros(file, stop)


def _skip_zeros(file: IO[bytes], stop: int) -> int:
    """Return the offset of the next block that holds something, or `stop`."""
    while (offset := file.tell()) < stop and (block := file.read(tarfile.BLOCKSIZE)):
        if block.strip(b"\0"):
            return offset
    return stop


def _images_in(url: str, tar: _File, passed_over: PassedOver, threads: int = 1) -> list[_File]:
    """List the images in a tar. Those of a tar inside it take that tar's place in the order."""
    found = _files_in(url, tar, passed_over)
    annotations = webdataset.annotations([file.key for file in found])
    inner_tars = [file for file in found if files.extension(file.key) == ".tar"]
    list_inner = partial(_images_in, url, passed_over=passed_over)
    inner_images: Iterator[list[_File]] = map(list_inner, inner_tars)
    if threads > 1:
        inner_images = map_ahead(list_inner, inner_tars, threads)
    listed = []
    for file in found:
        extension = files.extension(file.key)
        if extension == ".tar":
            listed += next(inner_images)
        elif extension not in images.EXTENSIONS:
            passed_over.add(file.key, "an archive inside a tar; unpack it")
        elif file.key in annotations:
            passed_over.add(file.key, "an annotation of its sample's photo")
        else:
            listed.append(file)
    return listed


def _files_in(url: str, tar: _File, passed_over: PassedOver) -> list[_File]:
    """Read a tar's headers, and return its images and archives with their labels."""
    names: list[str] = []
    contents: dict[str, Span] = {}
    links: dict[str, str] = {}
    labels: dict[str, str] = {}
    with files.open_file(url, _REMOTE_BLOCK) as file:
        for member in members(file, tar.offset, tar.offset + tar.length):
            name = _clean(member.name)
            if member.islnk():
                links[name] = _clean(member.linkname)
            elif member.issym():
                target = posixpath.join(posixpath.dirname(name), member.linkname)
                links[name] = posixpath.normpath(target)
            elif member.isreg() and not member.issparse():
                contents[name] = member.offset_data, member.size
                if files.extension(name) == ".cls" and member.size <= _LONGEST_LABEL:
                    file.seek(member.offset_data)
                    label = file.read(member.size).decode(errors="replace").strip()
                    if label not in ("", "-1"):
                        labels[webdataset.labelled_name(name)] = label
            if not member.isdir():
                names.append(name)
    found = []
    for name in names:
        key = f"{tar.key}/{name}"
        may_link_to_folder = name in links and not files.extension(name)
        if passed_over.admits(name, f"{tar.key}/") or may_link_to_folder:
            span = _follow(name, links, contents)
            if span is None:
                passed_over.add(key, "a link to no file of its tar, or a sparse file")
            elif not may_link_to_folder:
                found.append(_File(key, *span, webdataset.label_of(name, labels)))
    return found


def _clean(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def _follow(name: str, links: dict[str, str], contents: dict[str, Span]) -> Span | None:
    """Return the span of the file that a name is, or links to."""
    for _ in range(_LONGEST_CHAIN):
        if name in contents or name not in links:
            return contents.get(name)
        name = links[name]
    return None
