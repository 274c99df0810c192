"""The class labels that a source gives its images."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

_MAX_CLASS_DIGITS = 6  # a longer number is an id, and no position in a list of classes


class Classes(NamedTuple):
    """Class names, and each image's index among them: int32 (n,), -1 for none."""

    names: list[str]
    indices: np.ndarray

    @classmethod
    def of(cls, labels: Iterable[str | None]) -> Classes:
        """Number the images' labels: whole numbers by their value, and names in sorted order.

        Examples
        --------
        >>> Classes.of(["2", None, "0"]).indices.tolist()
        [2, -1, 0]
        """
        labels = list(labels)
        names = sorted({label for label in labels if label is not None})
        if names and all(name.isdecimal() and len(name) <= _MAX_CLASS_DIGITS for name in names):
            index_of: dict[str | None, int] = {name: int(name) for name in names}
            names = [str(number) for number in range(max(index_of.values()) + 1)]
        else:
            index_of = {name: index for index, name in enumerate(names)}
        return cls(names, np.array([index_of.get(label, -1) for label in labels], np.int32))

    @classmethod
    def joined(cls, parts: Sequence[Classes]) -> Classes:
        """Concatenate the classes of several sets of images, keeping a numbering that all share."""
        names = next((part.names for part in parts if part.names), [])
        if all(part.names in (names, []) for part in parts):
            return cls(names, np.concatenate([part.indices for part in parts]))
        return cls.of(label for part in parts for label in part.labels())

    @classmethod
    def unlabelled(cls, count: int) -> Classes:
        return cls([], np.full(count, -1, np.int32))

    def at(self, positions: np.ndarray) -> Classes:
        """Return the classes of some of the images."""
        return Classes(self.names, self.indices[positions])

    def labels(self) -> list[str | None]:
        """Return each image's class name."""
        names = [*self.names, None]  # so that -1 gives None
        return [names[index] for index in self.indices.tolist()]
