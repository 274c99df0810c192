"""Pair the images of a source with their truth, by name."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regionmill.storage import files, images
from regionmill.storage.sources import Source
from regionmill.storage.truth import checking
from regionmill.storage.truth.index import Truth
from regionmill.storage.truth.labels import Label

_ARCHIVE = re.compile(r"\.(?:tar|zip|parquet)/")


@dataclass(frozen=True, eq=False)
class Matching:
    """Which of the truth's labelled images each image of a source is."""

    truth: Truth
    indices: np.ndarray  # for each image, its position in the truth, or -1

    @property
    def truth_without_images(self) -> int:
        return len(self.truth.names) - _count_matched(self.indices)

    def labels(self, start: int, stop: int) -> list[Label | None]:
        """What a worker needs to score the images at these positions."""
        return [self.truth.label(i) if i >= 0 else None for i in self.indices[start:stop].tolist()]

    def check(self, source: Source) -> None:
        """Refuse truth that is malformed, or of another size than its image, before any work."""
        checking.check(self.truth, self.indices, source)


def match(truth: Truth, keys: Sequence[str]) -> Matching:
    """Pair names that are equal, but for the extension and for leading folders that one lacks.

    Where two images fit one name, the better fit takes it. If no image fits a COCO file, which
    may name the folders of the machine that wrote it, its file names alone are tried.

    Raises
    ------
    RegionmillError
        If no image has truth, or if two fit equally well.
    """
    indices = _pair(truth.url, truth.names, keys)
    if truth.aliases is not None:
        # Masks that lie among the images match themselves, and a few of them may have no photo.
        by_alias = _pair(truth.url, truth.aliases, keys)
        if 2 * _count_matched(by_alias) >= _count_matched(indices):
            indices = by_alias
    if not _count_matched(indices) and truth.ids is not None:
        indices = _pair_by_file_name(truth, keys)
    if not _count_matched(indices):
        cause = f"matches no image: it has names like {truth.names[0]}, the images like {keys[0]}"
        raise files.refusal(truth.url, cause)
    return Matching(truth, indices)


def _count_matched(indices: np.ndarray) -> int:
    return int(np.count_nonzero(indices >= 0))


def _pair_by_file_name(truth: Truth, keys: Sequence[str]) -> np.ndarray:
    """Pair by the names without their folders, unless those say that these are other splits."""
    file_names = [name.replace("\\", "/").rpartition("/")[2] for name in truth.names]
    indices = _pair(truth.url, file_names, keys)
    matched = np.flatnonzero(indices >= 0).tolist()
    for position in matched:
        theirs, ours = _splits_in(truth.names[indices[position]]), _splits_in(keys[position])
        if theirs and ours and theirs.isdisjoint(ours):
            return np.full(len(keys), -1)
    if matched:
        example = f"{truth.names[indices[matched[0]]]} with {keys[matched[0]]}"
        message = f"{truth.url}: has other folders, so file names alone are matched: {example}"
        logging.getLogger(__name__).warning(files.redact(message))
    return indices


def _splits_in(name: str) -> set[str]:
    return set(re.findall("(?<![a-z])(train|val|test)", "/".join(_parts(name)[:-1]).lower()))


def _pair(url: str, truth_names: list[str], keys: Sequence[str]) -> np.ndarray:
    """For each key, the position of its name, or -1."""
    names = _Names(truth_names)
    best_fit, owner, rival = np.full((3, len(truth_names)), -1, np.int64)
    for position, key in enumerate(keys):
        fits = names.fitting(key)
        if len(fits) > 1:
            one, other = (truth_names[index] for index, _ in fits[:2])
            raise files.refusal(url, f"both {one} and {other} could be the truth of {key}")
        for index, fit in fits:
            if fit > best_fit[index]:
                best_fit[index], owner[index], rival[index] = fit, position, -1
            elif fit == best_fit[index]:
                rival[index] = position
    if rival.max() >= 0:
        index = int(rival.argmax())
        both = f"{keys[int(owner[index])]} and {keys[int(rival[index])]}"
        raise files.refusal(url, f"{truth_names[index]} could be the truth of both {both}")
    claimed = np.flatnonzero(owner >= 0)
    indices = np.full(len(keys), -1, np.int64)
    indices[owner[claimed]] = claimed
    return indices


class _Names:
    """The truth's names by stem. A stem such as "0001" may recur in thousands of folders."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.first: dict[str, int] = {}
        self.recurring: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            stem = _parts(name)[-1]
            if (first := self.first.setdefault(stem, index)) != index:
                self.recurring.setdefault(stem, [first]).append(index)
        self.by_path = {
            "/".join(_parts(names[index])) + ending: index
            for indices in self.recurring.values()
            for index in indices
            for ending in (files.extension(names[index]), "")
        }

    def fitting(self, key: str) -> list[tuple[int, int]]:
        """The index of each name that fits a key, and how well."""
        parts = _parts(key)
        if parts[-1] not in self.first:
            return []
        candidates = [self.first[parts[-1]]]
        if parts[-1] in self.recurring:
            endings = (files.extension(key), "")
            tails = ("/".join(parts[i:]) + ending for i in range(len(parts)) for ending in endings)
            exact = ([self.by_path[tail]] for tail in tails if tail in self.by_path)
            candidates = next(exact, self.recurring[parts[-1]])
        return [(i, fit) for i in candidates if (fit := _fit(key, parts, self.names[i]))]


def _parts(name: str) -> list[str]:
    """A name's folders and stem. An archive counts as the folder that it would unpack to."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    name = _ARCHIVE.sub("/", name)
    stem, _, extension = name.rpartition(".")
    name = stem if stem and f".{extension.lower()}" in images.EXTENSIONS else name
    return name.removeprefix("./").split("/")


def _fit(key: str, parts: list[str], name: str) -> int:
    """0 for none. More shared folders fit better, then equal depth, then an equal extension."""
    own = _parts(name)
    shared = min(len(parts), len(own))
    if parts[-shared:] != own[-shared:]:
        return 0
    return 4 * shared + 2 * (len(parts) == len(own)) + key.endswith(name.rpartition("/")[2])
