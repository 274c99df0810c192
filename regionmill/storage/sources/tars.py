"""Index the images in a tar, and in the tars inside it. A span is an offset and a length."""

import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np

from regionmill.storage import files, images
from regionmill.storage.sources.classes import Classes
from regionmill.storage.sources.members import Members, Span
from regionmill.storage.sources.passed_over import PassedOver, names_an_annotation
from regionmill.storage.threads import map_ahead

_REMOTE_READERS = 16
_REMOTE_BLOCK = 2 << 20  # headers lie an image apart: one request for many beats one for each
_LONGEST_LABEL = 256
_LONGEST_CHAIN = 40  # of links, as in Linux
_CLASS_FIELDS = ("output.cls", "label.cls", "target.cls", "class.cls")

_Row = tuple[str, Span, str | None]  # an image's key, span and class label


def index(url: str, name: str, passed_over: PassedOver) -> Members:
    """List the images in the tar at `url`, with keys that start with `name`.

    Raises
    ------
    RegionmillError
        If the archive is cut short, damaged or compressed.
    """
    try:
        rows = _rows(url, name, (0, files.stat(url).size), passed_over, is_outermost=True)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise files.refusal(url, f"truncated, damaged or compressed tar: {error}") from None
    spans = np.array([span for _, span, _ in rows], np.int64).reshape(-1, 2)
    classes = Classes.of(label for _, _, label in rows)
    return Members([key for key, _, _ in rows], spans, spans[:, 1], classes)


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


def _rows(
    url: str, prefix: str, span: Span, passed_over: PassedOver, is_outermost: bool = False
) -> list[_Row]:
    """List the images in the tar at `span`, where each inner tar stands for its own images."""
    spans, labels = _scan(url, prefix, span, passed_over)
    annotations = _annotations([key for key, _ in spans])

    def rows_of_inner(inner: tuple[str, Span]) -> list[_Row]:
        return _rows(url, *inner, passed_over)

    inner_tars = [(key, span) for key, span in spans if files.extension(key) == ".tar"]
    if is_outermost and not files.is_local(url):
        inner_rows: Iterator[list[_Row]] = map_ahead(rows_of_inner, inner_tars, _REMOTE_READERS)
    else:
        inner_rows = map(rows_of_inner, inner_tars)
    rows: list[_Row] = []
    for key, span in spans:
        extension = files.extension(key)
        if extension == ".tar":
            rows += next(inner_rows)
        elif extension not in images.EXTENSIONS:
            passed_over.add(key, "an archive inside a tar; unpack it")
        elif key in annotations:
            passed_over.add(key, "an annotation of its sample's photo")
        else:
            rows.append((key, span, _label_of(key, labels)))
    return rows


def _scan(
    url: str, prefix: str, span: Span, passed_over: PassedOver
) -> tuple[list[tuple[str, Span]], dict[str, str]]:
    """Return the key and span of each image and archive, and the text of each sample's `.cls`."""
    names: list[str] = []
    contents: dict[str, Span] = {}
    links: dict[str, str] = {}
    labels: dict[str, str] = {}
    with files.open_file(url, _REMOTE_BLOCK) as file:
        for member in members(file, span[0], span[0] + span[1]):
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
                        labels[_labelled_name(f"{prefix}/{name}")] = label
            if not member.isdir():
                names.append(name)
    spans = []
    for name in names:
        key = f"{prefix}/{name}"
        may_link_to_folder = name in links and not files.extension(name)
        if passed_over.admits(name, f"{prefix}/") or may_link_to_folder:
            content = _follow(name, links, contents)
            if content is None:
                passed_over.add(key, "a link to no file of its tar, or a sparse file")
            elif not may_link_to_folder:
                spans.append((key, content))
    return spans, labels


def _clean(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def _follow(name: str, links: dict[str, str], contents: dict[str, Span]) -> Span | None:
    for _ in range(_LONGEST_CHAIN):
        if name in contents or name not in links:
            return contents.get(name)
        name = links[name]
    return None


def _sample_and_field(key: str) -> tuple[str, str]:
    """Split as WebDataset does, at the name's first dot: `a/s0.seg.png` is `a/s0`, `seg.png`."""
    folder, _, name = key.rpartition("/")
    stem, _, field = name.partition(".")
    return f"{folder}/{stem}", field.lower()


def _labelled_name(key: str) -> str:
    """Return what a `.cls` labels: `s0` for `s0.output.cls`, and else its name up to `.cls`."""
    sample, field = _sample_and_field(key)
    return sample if field in _CLASS_FIELDS else posixpath.splitext(key)[0]


def _label_of(key: str, labels: dict[str, str]) -> str | None:
    if not labels:
        return None
    return labels.get(posixpath.splitext(key)[0]) or labels.get(_sample_and_field(key)[0])


def _annotations(keys: list[str]) -> set[str]:
    """Return the pictures that annotate a photo of the same sample.

    Their field says so, as in `s0.seg.png`; or each JPEG of the tar has a PNG with that field.
    """
    samples_by_field = defaultdict(set)
    for sample, field in map(_sample_and_field, keys):
        samples_by_field[field].add(sample)
    # A field starts with a letter: `2024.02.mask.jpg` is only a name with dots in it.
    fields = [field for field in samples_by_field if field[:1].isalpha()]
    named = set(filter(names_an_annotation, fields))
    photos = set().union(*(samples_by_field[field] for field in samples_by_field.keys() - named))
    jpegs = samples_by_field["jpg"] | samples_by_field["jpeg"]
    named |= {
        field for field in fields if field.endswith("png") and samples_by_field[field] == jpegs
    }
    if not named:
        return set()
    split = zip(keys, map(_sample_and_field, keys), strict=True)
    return {key for key, (sample, field) in split if field in named and sample in photos}
