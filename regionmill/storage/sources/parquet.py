"""Index and read images kept as bytes in Parquet. A span is a row group and a row within it."""

import errno
import json
import math
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np

from regionmill.storage import files
from regionmill.storage.sources.classes import Classes
from regionmill.storage.sources.members import Members, Span
from regionmill.storage.sources.passed_over import PassedOver
from regionmill.storage.sources.stats import FileStats

# The usual names of the columns, in the order of preference.
_IMAGE_COLUMNS = ("image", "img", "jpg", "jpeg", "photo", "pixel_values", "webp", "png", "bytes")
_LABEL_COLUMNS = ("label", "labels", "cls", "class", "fine_label", "class_id", "category")
_NAME_COLUMNS = ("file_name", "filename", "image_path", "path")
_BINARY_TYPES = ("binary", "large_binary", "binary_view")
# With a buffer, pyarrow reads a huge row group page by page. A usual one takes one request.
_BUFFER_BYTES = 16 << 20
_BATCH_ROWS = 8


def index(url: str, name: str, passed_over: PassedOver) -> Members:
    """List the rows of the Parquet file at `url`, with keys that start with `name`.

    The images' bytes are not read. A file without a column of bytes has no images.

    Raises
    ------
    RegionmillError
        If pyarrow is missing, or several columns could be the images.
    OSError
        If the file is damaged.
    """
    with _naming_damage(url):
        file = _open(url)
        columns = _image_columns(url, file.schema_arrow)
        if not columns:
            passed_over.add(name, "a Parquet file without a column of images as bytes")
        if not columns or file.metadata.num_rows == 0:
            return Members.of([], [], [], Classes.unlabelled(0))
        column, *others = columns
        keys = [f"{name}/{row_name}" for row_name in _row_names(file, column)]
        classes = _classes(file)
    for other in others:
        passed_over.add(name, f"only its column {other!r}, since the images are in {column!r}")
    for field in file.schema_arrow:
        if "list" in str(field.type) and "binary" in str(field.type):
            passed_over.add(name, f"only its column {field.name!r}, which holds lists of images")
    spans = []
    for group in range(file.num_row_groups):
        spans += [(group, row) for row in range(file.metadata.row_group(group).num_rows)]
    return Members.of(keys, spans, [FileStats.UNKNOWN] * len(keys), classes)


class Reader:
    """Reads rows, fastest in their order: a row group can only be decoded from its start."""

    def __init__(self) -> None:
        self.checked_url = ""  # the file that is known not to have changed since it was opened
        self._identity: tuple[int, str, files.FileInfo] | None = None
        self._file: Any = None
        self._rows: Iterator[Any] = iter(())
        self._group: int | None = None  # the row group that `_rows` is in
        self._next_row = 0

    def read(self, url: str, span: Span) -> bytes:
        group, row = span
        with _naming_damage(url):
            if url != self.checked_url:
                self._reopen_if_changed(url)
            if group != self._group or row < self._next_row:
                self._rows, self._next_row = _rows_of(url, self._file, group), 0
            self._group = None  # after a failure, start afresh
            value = next(islice(self._rows, row - self._next_row, None))
        if row + 1 < self._file.metadata.row_group(group).num_rows:
            self._group, self._next_row = group, row + 1
        else:
            self._rows = iter(())  # frees the group's pages
        if not value.is_valid:
            raise OSError(errno.EIO, "its row holds no image bytes")
        return bytes(value.as_py())

    def _reopen_if_changed(self, url: str) -> None:
        identity = os.getpid(), url, files.stat(url)  # a forked process needs a file of its own
        if identity != self._identity:
            self._file, self._identity, self._group = _open(url), identity, None
        self.checked_url = url


_idle_readers: list[Reader] = []


@contextmanager
def borrowed_reader() -> Iterator[Reader]:
    """Lend the reader that was last used, so that a shard goes on where the one before stopped."""
    try:
        reader = _idle_readers.pop()
    except IndexError:
        reader = Reader()
    reader.checked_url = ""
    try:
        yield reader
    finally:
        _idle_readers[:] = [reader]


def _open(url: str) -> Any:
    try:
        from pyarrow import OSFile, parquet
    except ImportError:
        cause = "reading Parquet needs `pip install 'regionmill[parquet]'`"
        raise files.refusal(url, cause) from None
    # Arrow's own kind of file spares a copy of each page.
    file = OSFile(url) if files.is_local(url) else files.RangeReader(url)
    return parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


@contextmanager
def _naming_damage(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, StopIteration, NotImplementedError) as error:
        if getattr(error, "errno", None):  # the file system's own failure
            raise
        cause = f"{posixpath.basename(url)} is cut short, damaged or changed"
        raise OSError(errno.EIO, f"{cause}: {files.describe(error)}") from None


def _image_columns(url: str, schema: Any) -> list[str]:
    """Return the columns of bytes, that of the images first. Hugging Face's is `image.bytes`."""
    found = {}
    for field in schema:
        for leaf in field.flatten():
            if str(leaf.type) in _BINARY_TYPES and leaf.name in (field.name, f"{field.name}.bytes"):
                found[field.name.lower()] = leaf.name
    if len(found) > 1:
        found = {name: leaf for name, leaf in found.items() if name not in _LABEL_COLUMNS}
    usual = [found[name] for name in _IMAGE_COLUMNS if name in found]
    if len(found) > 1 and not usual:
        cause = f"any of the columns {', '.join(found)} could hold the images"
        raise files.refusal(url, f"{cause}; name the right one `image`")
    return list(dict.fromkeys([*usual, *found.values()]))


def _column(file: Any, path: str) -> list[Any]:
    return list(file.read([path], use_threads=False).flatten().column(0).to_pylist())


def _rows_of(url: str, file: Any, group: int) -> Iterator[Any]:
    """Yield the images of a row group as Arrow scalars, so that skipped rows are not copied."""
    from pyarrow import default_memory_pool

    column, pool = _image_columns(url, file.schema_arrow)[0], default_memory_pool()
    try:
        for batch in file.iter_batches(_BATCH_ROWS, [group], [column], use_threads=False):
            pool.release_unused()  # or Arrow's allocator keeps the pages that it has outgrown
            values = batch.column(0)
            yield from values.flatten()[0] if values.type.num_fields else values
    finally:
        pool.release_unused()


def _row_names(file: Any, column: str) -> list[str]:
    """Return each row's file name, with as few folders as tell all apart; or else its number."""
    count = file.metadata.num_rows
    present = {leaf.path for leaf in file.schema}
    for name_column in (column.removesuffix("bytes") + "path", *_NAME_COLUMNS):
        if name_column not in present:
            continue
        paths = [_text(path).replace("\\", "/").split("/") for path in _column(file, name_column)]
        for depth in (1, 2):
            names = ["/".join(parts[-depth:]) for parts in paths]
            are_files = all(part.strip(".") for name in names for part in name.split("/"))
            if are_files and len(set(names)) == count:
                return names
    return [f"{row:06}" for row in range(count)]


def _text(value: Any) -> str:
    """Return a cell as text, which is empty if it is missing."""
    if isinstance(value, float):  # pandas stores whole numbers so when some are missing
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def _classes(file: Any) -> Classes:
    """Return the rows' labels, with their names if Hugging Face stored any."""
    schema = file.schema_arrow
    class_names = _hugging_face_class_names(schema)
    plain = {field.name.lower(): field.name for field in schema if not field.type.num_fields}
    candidates = [*_LABEL_COLUMNS, *map(str.lower, class_names)]
    column = next((plain[name] for name in candidates if name in plain), None)
    if column is None:
        return Classes.unlabelled(file.metadata.num_rows)
    labels = [None if label == -1 else label for label in _column(file, column)]
    names = class_names.get(column, [])
    if names and set(labels) <= {None, *range(len(names))}:
        indices = [-1 if label is None else label for label in labels]
        return Classes(names, np.array(indices, np.int32))
    return Classes.of(_text(label) or None for label in labels)


def _hugging_face_class_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names of each column that has them in the file's metadata."""
    found = {}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for column, feature in features.items():
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                found[column] = [str(name) for name in feature["names"]]
    return found
