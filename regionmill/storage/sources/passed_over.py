"""Tell images and archives by their names, and keep count of those that a listing leaves out."""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from functools import cache

from regionmill.errors import RegionmillError
from regionmill.storage import files, images

ARCHIVE_KINDS = {".tar": "tar", ".zip": "zip", ".parquet": "parquet"}
COMPRESSED = frozenset(
    {".7z", ".bz2", ".gz", ".lz4", ".lzma", ".rar", ".tbz", ".tbz2", ".tgz", ".txz", ".xz", ".zst"}
)
OTHER_CONTAINERS = frozenset(
    {".arrow", ".feather", ".h5", ".hdf5", ".lmdb", ".mdb", ".rec", ".tfrecord", ".tfrecords"}
)
_OTHER_IMAGES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"}
    | {".btf", ".czi", ".dcm", ".fits", ".lif", ".lsm", ".mrxs", ".nd2", ".ndpi", ".nii", ".svs"}
    | {".apng", ".dds", ".dib", ".eps", ".exr", ".hdr", ".ico", ".jpf", ".jpx", ".jxl", ".jxr"}
    | {".pcx", ".pfm", ".psd", ".qoi", ".sgi", ".svg", ".tga", ".xcf"}
)
_HIDDEN = "hidden by a leading dot"
_MAX_HIDDEN_FILES = 10_000  # to look through for an image
_ANNOTATION = re.compile(
    r"(?<![a-z])(?:seg|segmentation|mask|label|depth|normal|inst|instance|semantic|panoptic|ann"
    r"|annot|annotation|matte|gt|target)(?:s|_?map|_?mask)?(?![a-z])",
    re.IGNORECASE,
)


def names_an_annotation(field: str) -> bool:
    """Whether a sample's field, or a table's heading, names masks, depth maps or the like."""
    return _ANNOTATION.search(field) is not None


class PassedOver:
    """What a listing left out that looks like an image or an archive, by reason. Thread-safe."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._lock = threading.Lock()

    def add(self, name: str, reason: str, count: int = 1) -> None:
        with self._lock:
            self._counts[reason] += count
            self._examples[reason] = min(name, self._examples.get(reason, name))

    def scan(self, root: str) -> Iterator[tuple[str, files.FileInfo | None]]:
        """Yield the images and archives to read under a folder, as `files.scan` gives them."""
        for name, info in files.scan(root):
            if name.endswith("/"):
                if _may_hold_images(files.join(root, name.rstrip("/"))):
                    self.add(name, _HIDDEN)
            elif self.admits(name):
                yield name, info

    def admits(self, name: str, prefix: str = "") -> bool:
        """Whether a relative path is an image or an archive to read.

        If it only looks like one, it is counted, under its name with the `prefix`.
        """
        extension = files.extension(name)
        if not _is_of_interest(extension):
            return False
        reason = _HIDDEN if files.is_hidden(name) else _why_unreadable(extension)
        if reason and not files.is_junk(name):
            self.add(prefix + name, reason)
        return not reason

    def lines(self) -> tuple[str, ...]:
        """Return a sentence for each reason."""
        lines = []
        for reason, count in sorted(self._counts.items()):
            example = self._examples[reason][:200]
            others = f" and {count - 1:,} more" if count > 1 else ""
            lines.append(files.redact(f"passed over {example!r}{others}: {reason}"))
        return tuple(lines)


def _may_hold_images(hidden_folder: str) -> bool:
    """Look through a folder at any depth, but only until something in it is worth a notice."""
    try:
        for count, (name, _) in enumerate(files.scan(hidden_folder)):
            is_unexplored = name.endswith("/") or count >= _MAX_HIDDEN_FILES
            if is_unexplored or _is_of_interest(files.extension(name)):
                return True
    except RegionmillError:  # it cannot be read
        return True
    return False


def _is_of_interest(extension: str) -> bool:
    """Whether this is an extension of images or of archives, readable or not."""
    is_readable = extension in images.EXTENSIONS or extension in ARCHIVE_KINDS
    return is_readable or bool(_why_unreadable(extension))


@cache
def _why_unreadable(extension: str) -> str:
    if extension in images.HEIF_EXTENSIONS and not images.can_read_heif():
        return images.NEEDS_HEIF
    if extension in _OTHER_IMAGES:
        return "an image format that is not supported; convert it to PNG or JPEG"
    if extension in COMPRESSED:
        return "compressed, so it cannot be read in place; unpack it"
    if extension in OTHER_CONTAINERS:
        return "a container that is not supported; only tar, zip and Parquet are"
    return ""
