"""Score an image whose labels may be in another frame than its proposals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from regionmill.evaluation.tallies import Tally, counted
from regionmill.regions.frames import turn_between
from regionmill.storage.truth import Label, Objects
from regionmill.storage.truth.frames import choose_frame, other_size, unknown_frame

# Labels in the right frame lead in the ABO of the top 100 by about this much, even on one photo.
# Chance hardly ever gives the wrong frame such a lead.
_FIT_BUDGET, _FIT_MARGIN = 100, 0.25


def objects_by_frame(
    label: Label, key: str, size: tuple[int, int], exif: int, orientation: str
) -> dict[str, Objects]:
    """Lay the objects on the proposals, for each frame that they may have been drawn in.

    The proposals are in the frame `orientation`, in which the image has the height and width
    `size`.
    """
    stored_size = other_size(size, exif) if orientation == "upright" else size
    return {
        frame: objects.turned(turn_between(exif, frame, orientation))
        for frame, objects in label.placements(key, stored_size, exif).items()
    }


def over_frames(tallies: Mapping[str, Tally], exif: int) -> Tally:
    """Make one image's tally from that for each frame that its labels may have been drawn in.

    A turned photo whose labels fit one frame shows how the whole set was drawn. One whose labels
    fit both stays undecided until all images have been scored.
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
    return Tally(undecided=marked)


def settled(total: Tally, truth_url: str) -> Tally:
    """Add the undecided images, as they were scored in the frame that the set's labels have.

    Raises
    ------
    RegionmillError
        If the frame changes the figures, and nothing tells it.
    """
    if not total.undecided:
        return total
    decided, stored = replace(total, undecided={}), total.undecided["stored"]
    if stored.as_dict() == total.undecided["upright"].as_dict():
        return decided + stored
    shown = [frame for frame in total.undecided if total.counts[f"drawn_{frame}"]]
    fits = {
        frame: tally.figures(tally.kinds[0], _FIT_BUDGET)["abo"]
        for frame, tally in total.undecided.items()
    }
    photos = stored.counts["images"]
    frame = choose_frame(shown, fits, photos, _FIT_MARGIN)
    if frame is None:
        raise unknown_frame(truth_url, stored.worst[0].key if stored.worst else "")
    by_fit = counted() if shown else counted(**{f"assumed_{frame}": photos})
    return decided + total.undecided[frame] + by_fit
