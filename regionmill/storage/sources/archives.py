"""List the images in a set of archives of one kind, reading only those that have changed."""

import hashlib
from collections import defaultdict
from dataclasses import replace

import numpy as np

from regionmill import progress
from regionmill.storage import files
from regionmill.storage.sources import parquet, tars, zips
from regionmill.storage.sources.classes import Classes
from regionmill.storage.sources.members import Members
from regionmill.storage.sources.origin import Origin
from regionmill.storage.sources.passed_over import ARCHIVE_KINDS, PassedOver
from regionmill.storage.sources.source import Known, Source
from regionmill.storage.sources.stats import FileStats, stat_archives
from regionmill.storage.threads import map_ahead

_INDEXERS = {"tar": tars.index, "zip": zips.index, "parquet": parquet.index}
_REMOTE_READERS = 16


def list_archives(
    root: str, names: list[str], passed_over: PassedOver, known: Known | None = None
) -> Source:
    """List the images of the named archives under `root`, in the order in which they are stored.

    Raises
    ------
    RegionmillError
        If an archive is missing or damaged.
    """
    kind = ARCHIVE_KINDS[files.extension(names[0])]
    urls = [files.resolve(root, name) for name in names]
    versions = []
    for name, url, info in zip(names, urls, stat_archives(urls), strict=True):
        if info is None:
            raise files.refusal(url, "no such file or folder")
        if f".{kind}/" in name.lower():  # a key would not tell which part is the archive
            cause = "lies in a folder that is named like an archive"
            raise files.refusal(url, f"{cause}; rename that folder, or name it as the source")
        versions.append(info.version)
    stamp = hashlib.sha256(repr((names, versions)).encode()).hexdigest()
    origin = Origin(kind, root, stamp=stamp)

    # Only a tar has to be read from end to end: the others carry an index.
    earlier = known(origin) if known is not None and kind == "tar" else None
    unchanged = {} if earlier is None else _by_archive(earlier, origin)

    def index(position: int) -> Members:
        url, version = urls[position], versions[position]
        if version and (url, version) in unchanged:
            return unchanged[url, version]
        with files.refusing(url):
            return _INDEXERS[kind](url, names[position], passed_over)

    threads = 1 if files.is_local(urls[0]) else _REMOTE_READERS
    indexed = map_ahead(index, range(len(names)), threads)
    parts = list(progress.track(indexed, "reading archives", total=len(names), unit="archives"))
    keys = [key for part in parts for key in part.keys]
    source = Source.numbered(origin, keys, np.concatenate([part.spans for part in parts]))
    sizes = np.concatenate([part.sizes for part in parts])
    counts = [len(part.keys) for part in parts]
    stats = FileStats(sizes, np.repeat(np.array(versions, np.int64), counts))
    classes = Classes.joined([part.classes for part in parts])
    return replace(source, stats=stats, classes=classes if classes.names else None)


def _by_archive(earlier: Source, origin: Origin) -> dict[tuple[str, int], Members]:
    """Split an earlier listing of tars by the URL and the version of each tar."""
    if earlier.origin.kind != origin.kind or earlier.stats is None or earlier.spans is None:
        return {}
    offsets, lengths = earlier.spans.T
    classes = earlier.classes
    if classes is None or not classes.names:
        classes = Classes.unlabelled(len(earlier))
    positions = defaultdict(list)
    for position in np.argsort(offsets, kind="stable").tolist():
        positions[origin.url(earlier.keys[position])].append(position)

    found = {}
    for url, chosen in positions.items():
        rows = np.array(chosen)
        versions = np.unique(earlier.stats.versions[rows])
        if len(versions) == 1:  # or an update was killed half-way through this tar
            keys = [earlier.keys[position] for position in chosen]
            members = Members(keys, earlier.spans[rows], lengths[rows], classes.at(rows))
            found[url, versions.item()] = members
    return found
