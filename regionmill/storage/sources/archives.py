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
from regionmill.storage.sources.origin import FileStats, Origin, member_info
from regionmill.storage.sources.passed_over import ARCHIVE_KINDS, PassedOver
from regionmill.storage.sources.source import Known, Source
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
    for name, url, info in zip(names, urls, map(member_info, files.stat_many(urls)), strict=True):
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
    unchanged = _by_archive(earlier, origin)

    def index(position: int) -> Members:
        url, version = urls[position], versions[position]
        if version and (url, version) in unchanged:
            return unchanged[url, version]
        with files.refusing(url):
            return _INDEXERS[kind](url, names[position], passed_over)

    indexed = map_ahead(index, range(len(names)), 1 if files.is_local(urls[0]) else _REMOTE_READERS)
    parts = list(progress.track(indexed, "reading archives", total=len(names), unit="archives"))
    keys = [key for part in parts for key in part.keys]
    source = Source.numbered(origin, keys, np.concatenate([part.spans for part in parts]))
    sizes = np.concatenate([part.sizes for part in parts])
    counts = [len(part.keys) for part in parts]
    stats = FileStats(sizes, np.repeat(np.array(versions, np.int64), counts))
    classes = Classes.joined([part.classes for part in parts])
    return replace(source, stats=stats, classes=classes if classes.names else None)


def _by_archive(earlier: Source | None, origin: Origin) -> dict[tuple[str, int], Members]:
    """Split an earlier listing by the URL and the version of each archive."""
    if earlier is None or earlier.origin.kind != origin.kind:
        return {}
    if earlier.stats is None or earlier.spans is None:
        return {}
    positions = defaultdict(list)
    for position, key in enumerate(earlier.keys):
        positions[origin.url(key)].append(position)
    found = {}
    for url, chosen in positions.items():
        rows = np.array(chosen)
        rows = rows[np.argsort(earlier.spans[rows, 0], kind="stable")]
        versions = earlier.stats.versions[rows]
        if (versions == versions[0]).all():  # else an update was killed half-way through it
            classes = earlier.classes or Classes([], np.empty(0, np.int32))
            indices = classes.indices[rows] if classes.names else np.full(len(rows), -1, np.int32)
            found[url, int(versions[0])] = Members(
                [earlier.keys[row] for row in rows.tolist()],
                earlier.spans[rows],
                earlier.spans[rows, 1],
                Classes(classes.names, indices),
            )
    return found
