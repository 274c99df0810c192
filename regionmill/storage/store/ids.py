"""Image ids, which are given once, never change, and never pass to another image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from regionmill.storage.store.records import ImageId

_HUGE = 2**62  # an id from here on is a hash, and counting does not continue from it


class GivenIds(NamedTuple):
    ids: list[ImageId]
    next_id: int  # no image has had this id, or a higher one
    renumbered: int  # how many images could not have the id that they wanted


def give_ids(
    keys: Sequence[str],
    wanted: Sequence[ImageId | None] | None,
    earlier_keys: Sequence[str] = (),
    earlier_ids: Sequence[ImageId] = (),
    next_id: int = 0,
) -> GivenIds:
    """Give each new image the id that it wants, unless another key has had it, or else a new one.

    Parameters
    ----------
    keys : sequence of str
        The new images.
    wanted : sequence, optional
        The id of each one in a COCO file, or None.
    earlier_keys, earlier_ids : sequence
        Every row that the store has, those of removed images too.
    next_id : int
        The least id to count from.
    """
    next_id = max(next_id, first_free(chain(earlier_ids, wanted or ())))
    if wanted is None:
        return GivenIds(list(range(next_id, next_id + len(keys))), next_id + len(keys), 0)
    # 1 and "1" count as one id, since they would name the same file in an export.
    owners = dict(zip(map(str, earlier_ids), earlier_keys, strict=True))
    ids, renumbered = [], 0
    for key, image_id in zip(keys, wanted, strict=True):
        if image_id is None or owners.setdefault(str(image_id), key) != key:
            renumbered += image_id is not None
            image_id, next_id = next_id, next_id + 1
        ids.append(image_id)
    return GivenIds(ids, next_id, renumbered)


def first_free(ids: Iterable[ImageId | None]) -> int:
    """Return the number after the highest of these ids, or 0."""
    highest = -1
    for image_id in ids:
        if isinstance(image_id, str) and image_id.isdecimal() and len(image_id) < 20:
            image_id = int(image_id)
        if isinstance(image_id, int) and highest < image_id < _HUGE:
            highest = image_id
    return highest + 1


def is_int64(image_id: ImageId) -> bool:
    return isinstance(image_id, int) and -(2**63) <= image_id < 2**63
