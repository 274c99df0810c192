"""Score an image whose labels may be in another frame than its proposals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from regionmill.evaluation.tallies import Tally, counted
from regionmill.regions.frames import turn_between
from regionmill.storage.truth import Label, Objects
from regionmill.storage.truth.labels import other_size


def objects_by_frame(
    label: Label, key: str, size: tuple[int, int], exif: int, orientation: str
) -> dict[str, Objects]:
    """The objects as they lie on the proposals, for each frame that they may have been drawn in.

    The proposals are in the frame `orientation`, in which the image has the height and width
    `size`.
    """
    stored_size = other_size(size, exif) if orientation == "upright" else size
    return {
        frame: objects.turned(turn_between(exif, frame, orientation))
        for frame, objects in label.placements(key, stored_size, exif).items()
    }


def over_frames(tallies: Mapping[str, Tally], exif: int, expected: str) -> Tally:
    """One image's tally, from that for each frame that its labels may have been drawn in.

    A turned photo whose labels fit one frame shows how the whole set was drawn. One whose labels
    fit both waits for that, and is `expected` to be in the frame of its proposals' store.
    """
    if exif == 1:
        return tallies["stored"]
    marked = {
        frame: replace(tally, worst=tuple(miss._replace(frame=frame) for miss in tally.worst))
        for frame, tally in tallies.items()
    }
    if len(marked) == 1:
        [(frame, tally)] = marked.items()
        return tally + counted(**{f"drawn_{frame}": 1})
    marked[expected] += counted(expected_frame=1)
    return Tally(undecided=marked)
