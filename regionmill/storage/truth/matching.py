"""Pair the images of a source with their truth, by name."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from regionmill.storage import files, images
from regionmill.storage.sources import Source
from regionmill.storage.truth import checking
from regionmill.storage.truth.labels import Label, Truth

_ARCHIVE = re.compile(r"\.(?:tar|zip|parquet)/")
_SPLIT = re.compile("(?<![a-z])(train|val|test)")
_FRAME_NUMBER = re.compile(r"(frame[-_]?)?\d{1,6}")
_OUTSIDE_THE_SET = re.compile(r"[/\\]|\.\.|\w+:")  # how an absolute path, ../ or a URL begins


@dataclass(frozen=True, eq=False)
class Matching:
    """Which of the truth's labelled images each image of a source is."""

    truth: Truth
    indices: np.ndarray  # for each image, its position in the truth, or -1

    @property
    def truth_without_images(self) -> int:
        return len(self.truth.names) - _count_matched(self.indices)

    def labels(self, start: int, stop: int) -> list[Label | None]:
        """Return the labels of the images at these positions, or None for one without."""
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
        indices = _joined(indices, _pair(truth.url, truth.aliases, keys))
    if not _count_matched(indices) and truth.ids is not None:
        indices = _pair_by_file_name(truth, keys)
    if not _count_matched(indices):
        cause = f"matches no image: it has names like {truth.names[0]}, the images like {keys[0]}"
        raise files.refusal(truth.url, cause)
    return Matching(truth, indices)


def _count_matched(indices: np.ndarray) -> int:
    return int(np.count_nonzero(indices >= 0))


def _joined(by_name: np.ndarray, by_alias: np.ndarray) -> np.ndarray:
    """Join the pairings by the masks' own names, such as a_mask, and by their aliases."""
    moved = by_alias[(by_alias >= 0) & (by_alias != by_name)]
    if np.isin(moved, by_name).any():  # the masks lie among the images, and match themselves
        return by_alias
    return np.where(by_alias >= 0, by_alias, by_name)


def _pair_by_file_name(truth: Truth, keys: Sequence[str]) -> np.ndarray:
    """Pair by the names without their folders, unless those may be of other images."""
    file_names = [name.replace("\\", "/").rpartition("/")[2] for name in truth.names]
    indices = _pair(truth.url, file_names, keys)
    pairs = [(truth.names[indices[at]], keys[at]) for at in np.flatnonzero(indices >= 0).tolist()]
    if not pairs or any(_in_other_splits(name, key) for name, key in pairs):
        return np.full(len(keys), -1)
    name, key = pairs[0]
    if all(_is_frame_of_a_folder(name) for name, _ in pairs):
        cause = f"{name} may be another picture than {key}, since any folder can have that number"
        raise files.refusal(truth.url, f"matches no image: {cause}; make the folders agree")
    message = f"{truth.url}: has other folders, so file names alone are matched: {name} with {key}"
    logging.getLogger(__name__).warning(files.redact(message))
    return indices


def _in_other_splits(name: str, key: str) -> bool:
    theirs, ours = (_SPLIT.findall("/".join(_parts(path)[:-1]).lower()) for path in (name, key))
    return bool(theirs and ours) and set(theirs).isdisjoint(ours)


def _is_frame_of_a_folder(name: str) -> bool:
    """Return whether a name is like clip7/0001.jpg, in which only the folder tells the picture."""
    return bool(_FRAME_NUMBER.fullmatch(_parts(name)[-1])) and not _OUTSIDE_THE_SET.match(name)


def _pair(url: str, truth_names: list[str], keys: Sequence[str]) -> np.ndarray:
    """Return the position of each key's name, or -1."""
    names = _Names(truth_names)
    # For each name: its best fit so far, the key that has it, and another key with the same fit.
    best_fit, owner, rival = np.full((3, len(truth_names)), -1, np.int64)
    for position, key in enumerate(keys):
        fits = names.fitting(key)
        if len(fits) > 1:
            one, other, *_ = (truth_names[index] for index in fits)
            raise files.refusal(url, f"both {one} and {other} could be the truth of {key}")
        for index, fit in fits.items():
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
        self.first: dict[str, int] = {}  # most stems occur once, and need no list
        self.recurring: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            stem = _parts(name)[-1]
            first = self.first.setdefault(stem, index)
            if first != index:
                self.recurring.setdefault(stem, [first]).append(index)
        self.by_path: dict[str, int] = {}  # those that recur, with and without their extension
        for index in chain.from_iterable(self.recurring.values()):
            path = "/".join(_parts(names[index]))
            self.by_path[path] = self.by_path[path + files.extension(names[index])] = index

    def fitting(self, key: str) -> dict[int, int]:
        """Return how well a key fits each name that it does fit, by the name's position."""
        parts = _parts(key)
        fits = {at: _fit(key, parts, self.names[at]) for at in self._candidates(key, parts)}
        return {index: fit for index, fit in fits.items() if fit}

    def _candidates(self, key: str, parts: list[str]) -> list[int]:
        """Return the longest name that the key ends in, or else all names with its stem."""
        stem = parts[-1]
        if stem not in self.recurring:
            return [self.first[stem]] if stem in self.first else []
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            for path in (tail + files.extension(key), tail):
                if path in self.by_path:
                    return [self.by_path[path]]
        return self.recurring[stem]


def _parts(name: str) -> list[str]:
    """Split a name into its folders and stem. An archive counts as the folder it unpacks to."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    name = _ARCHIVE.sub("/", name)
    stem, _, extension = name.rpartition(".")
    if stem and f".{extension.lower()}" in images.EXTENSIONS:
        name = stem
    return name.removeprefix("./").split("/")


def _fit(key: str, key_parts: list[str], name: str) -> int:
    """Rate how well a key fits a name, with 0 for not at all.

    Shared folders count most, then an equal depth, then an equal extension.
    """
    name_parts = _parts(name)
    shared = min(len(key_parts), len(name_parts))
    if key_parts[-shared:] != name_parts[-shared:]:
        return 0
    same_depth = len(key_parts) == len(name_parts)
    same_ending = key.endswith(name.rpartition("/")[2])
    return 4 * shared + 2 * same_depth + same_ending
