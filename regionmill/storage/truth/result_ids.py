"""Which labelled image each `image_id` in a results file means."""

from __future__ import annotations

from collections.abc import Callable

from regionmill.storage import coco, files
from regionmill.storage.truth.listing import Truth
from regionmill.storage.truth.matching import match


def identify(
    truth: Truth, url: str, first: coco.Id, all_ids: Callable[[], set[coco.Id]]
) -> dict[coco.Id, int]:
    """Positions in the truth, by id. `all_ids` reads the whole file, so it is called on need.

    An id is COCO's own, an image's name, the number that a name spells, or else a position.
    """
    if truth.ids is not None and isinstance(first, int):
        return {image_id: index for index, image_id in enumerate(truth.ids)}
    ids = sorted(all_ids(), key=str)
    own = {image_id: index for index, image_id in enumerate(truth.ids or [])}
    if found := {i: own[coco.as_id(i)] for i in ids if coco.as_id(i) in own}:
        return found
    if isinstance(first, str):
        indices = match(truth, [str(i) for i in ids]).indices.tolist()
        return {image_id: index for image_id, index in zip(ids, indices, strict=True) if index >= 0}
    # VOC's 2007_000033 is 2007000033 to the tools that need a number.
    stems = (name.rpartition("/")[2].replace("_", "") for name in truth.names)
    spelled: dict[coco.Id, int] = {int(s): i for i, s in enumerate(stems) if s.isdecimal()}
    if spelled.keys() >= set(ids) and 0 not in ids:
        return spelled
    places = truth.places or truth.names
    if not all(isinstance(i, int) and 0 <= i < len(places) for i in ids):
        if 0 not in ids and not spelled.keys().isdisjoint(ids):
            return spelled
        cause = f"its image ids are neither names nor positions of the {len(places):,} in the truth"
        raise files.refusal(url, cause)
    if truth.places is None and len(ids) < len(places):
        cause = f"its image ids are positions, but only {len(ids):,} of the truth's {len(places):,}"
        raise files.refusal(url, f"{cause}; give the --split, or use file names as ids")
    index_of = {name: index for index, name in enumerate(truth.names)}
    return {place: index_of[name] for place, name in enumerate(places) if name in index_of}
