"""Tell images and archives by their names, and keep count of those that a listing leaves out."""

import re
import threading
from collections import Counter
from functools import cache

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
_ANNOTATION = re.compile(
    r"(?<![a-z])(?:seg|segmentation|mask|label|depth|normal|inst|instance|semantic|panoptic|ann"
    r"|annot|annotation|matte|gt|target)(?:s|_?map|_?mask)?(?![a-z])",
    re.IGNORECASE,
)


def names_an_annotation(field: str) -> bool:
    """Whether a sample's field, or a table's heading, says that its pictures are no photos."""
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

    def admits(self, name: str, prefix: str = "") -> bool:
        """Whether a relative path is an image or an archive to read.

        If it only looks like one, it is counted, under its name with the `prefix`.
        """
        extension = files.extension(name)
        reason = _why_unreadable(extension)
        if not (reason or extension in images.EXTENSIONS or extension in ARCHIVE_KINDS):
            return False
        if files.is_hidden(name):
            if not files.is_junk(name):
                self.add(prefix + name, "hidden by a leading dot")
            return False
        if reason:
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
