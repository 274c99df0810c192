"""Pair the images of a source with their truth, by name."""

from __future__ import annotations

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from regionmill.storage import images, paths
from regionmill.storage.sources import Source
from regionmill.storage.truth.labels import Label
from regionmill.storage.truth.listing import Truth

CHECKED_FIRST = 2000  # images, spread over the source; the rest are checked as they are scored


@dataclass(frozen=True, eq=False)
class Matching:
    truth: Truth
    indices: np.ndarray  # for each image, its position in the truth, or -1

    @property
    def truth_without_images(self) -> int:
        return len(self.truth.names) - int(np.count_nonzero(self.indices >= 0))

    def labels(self, start: int, stop: int) -> list[Label | None]:
        """What a worker needs to score the images at these positions."""
        return [self.truth.label(i) if i >= 0 else None for i in self.indices[start:stop].tolist()]

    def check(self, source: Source) -> None:
        """Refuse truth that is malformed, or of another size than its image, before any work."""
        labelled = np.flatnonzero(self.indices >= 0)
        remote = "://" in source.origin.root + self.truth.url
        limit = CHECKED_FIRST // 10 if remote else CHECKED_FIRST

        def check_one(position: int) -> None:
            objects = self.truth.label(self.indices[position]).load()
            try:
                size, exif = images.stored_frame(source.read(position))
            except (OSError, images.BadImage):
                return  # the run records these, and goes on
            objects.fitted(source.keys[position], size, exif)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(check_one, labelled[:: -(-len(labelled) // limit)].tolist()))


def match(truth: Truth, keys: Iterable[str]) -> Matching:
    """Pair names that are equal, but for the extension and for leading folders that one lacks."""
    by_stem: dict[str, list[int]] = defaultdict(list)
    exact: dict[str, int] = {}
    for index, name in enumerate(truth.names):
        by_stem[_parts(name)[-1]].append(index)
    for candidates in by_stem.values():  # a stem such as "0001" may recur in thousands of folders
        if len(candidates) > 1:
            for index in candidates:
                name = truth.names[index]
                for ending in (paths.extension(name), ""):
                    exact["/".join(_parts(name)) + ending] = index
    claims: dict[int, tuple[tuple[int, ...], int, str, str | None]] = {}
    count, first = 0, ""
    for position, key in enumerate(keys):
        count, first = position + 1, first or key
        parts = _parts(key)
        candidates = by_stem.get(parts[-1], [])
        if len(candidates) > 1:
            endings = (paths.extension(key), "")
            tails = ["/".join(parts[i:]) + ending for i in range(len(parts)) for ending in endings]
            candidates = next(([exact[tail]] for tail in tails if tail in exact), candidates)
        fits = [(fit, i) for i in candidates if (fit := _fit(key, parts, truth.names[i]))]
        if len(fits) > 1:
            one, other = (truth.names[i] for _, i in fits[:2])
            raise paths.refusal(truth.url, f"both {one} and {other} could be the truth of {key}")
        for fit, index in fits:
            if index not in claims or fit > claims[index][0]:
                claims[index] = (fit, position, key, None)
            elif fit == claims[index][0]:
                claims[index] = (*claims[index][:3], key)
    if not claims:
        cause = f"matches no image: it has names like {truth.names[0]}, the images like {first}"
        raise paths.refusal(truth.url, cause)
    indices = np.full(count, -1, np.int64)
    for index, (_, position, key, rival) in claims.items():
        if rival is not None:
            cause = f"{truth.names[index]} could be the truth of both {key} and {rival}"
            raise paths.refusal(truth.url, cause)
        indices[position] = index
    return Matching(truth, indices)


def _parts(name: str) -> list[str]:
    """A name's folders and stem. A tar counts as the folder that it would unpack to."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/").replace(".tar/", "/")
    stem, extension = posixpath.splitext(name)
    name = stem if extension.lower() in images.EXTENSIONS else name
    return [part for part in name.split("/") if part not in ("", ".")] or [""]


def _fit(key: str, parts: Sequence[str], name: str) -> tuple[int, ...]:
    """How well a key fits a name in the truth, as a tuple to compare; empty if not at all."""
    own = _parts(name)
    shared = min(len(parts), len(own))
    if list(parts[-shared:]) != own[-shared:]:
        return ()
    same_file = posixpath.basename(key) == posixpath.basename(name)
    return shared, len(parts) == len(own), same_file
