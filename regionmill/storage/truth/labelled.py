"""Images together with their objects, for training."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regionmill import progress
from regionmill.regions.exif import Orientation
from regionmill.storage import files, images, voc
from regionmill.storage.files import Location
from regionmill.storage.sources import Source, open_source
from regionmill.storage.truth.labels import CLEARLY_BETTER, Label
from regionmill.storage.truth.listing import first_in_sa1b_form, open_truth
from regionmill.storage.truth.matching import match
from regionmill.storage.truth.objects import Objects

_SAMPLED = 500  # images that are asked which frame their labels are in
_ACROSS_AN_EDGE = 8  # pixels, since a drawn outline misses the edge by a few


class Example(NamedTuple):
    """An image with those of its objects that have masks."""

    key: str
    pixels: np.ndarray  # uint8 (H, W, 3), in the same frame as the objects
    objects: Objects


@dataclass(frozen=True, eq=False)
class Labelled:
    """A picklable sequence of examples, each read when it is asked for."""

    source: Source
    labels: list[tuple[int, Label]]  # each with its image's position in the source

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Example:
        position, label = self.labels[index]
        key = self.source.keys[position]
        url = self.source.origin.url(key)
        try:
            with files.refusing(url):
                pixels, exif = images.decode(self.source.read(position), "stored")
        except images.BadImage as error:
            raise files.refusal(url, error) from None
        placements = label.placements(key, (pixels.shape[0], pixels.shape[1]), exif)
        if len(placements) == 1:
            [frame] = placements
        else:
            frame = self._usual_frame or _frame_by_edges(pixels, exif, placements)
        if frame == "upright":
            pixels = images.turn_upright(pixels, exif)
        objects = placements[frame]
        return Example(key, pixels, objects.subset(objects.has_mask))

    @cached_property
    def _usual_frame(self) -> str | None:
        """The frame of the labels on those turned photos whose size tells it, if they agree."""
        shown = set()
        for position, label in self.labels[:: -(-len(self) // _SAMPLED)]:
            with suppress(OSError, images.BadImage):
                size, exif = images.stored_frame(self.source.read(position))
                if exif != 1:
                    frames = list(label.placements(self.source.keys[position], size, exif))
                    shown.update(frames if len(frames) == 1 else [])
        if len(shown) == 1:
            return shown.pop()
        logging.getLogger(__name__).warning(
            "Labels on photos that are turned by half or mirrored are taken to fit the stored "
            "pixels, unless they clearly follow the upright picture's edges. "
            "--truth-orientation says which."
        )
        return None


def _frame_by_edges(pixels: np.ndarray, exif: int, placements: dict[str, Objects]) -> str:
    """The frame of a photo's labels: stored, unless their outlines fit clearly better upright."""
    stored = _outline_contrast(pixels, placements["stored"])
    upright = _outline_contrast(images.turn_upright(pixels, exif), placements["upright"])
    return "upright" if upright > CLEARLY_BETTER * stored else "stored"


def _outline_contrast(pixels: np.ndarray, objects: Objects) -> float:
    """The mean difference between nearby pixels that lie in different objects."""
    instances = np.zeros(pixels.shape[:2], np.int32)
    for index, (top, left, mask) in enumerate(objects.patches or (), 1):
        instances[top : top + mask.shape[0], left : left + mask.shape[1]][mask] = index
    step, differences = _ACROSS_AN_EDGE, []
    for colours, ids in ((pixels, instances), (pixels.swapaxes(0, 1), instances.T)):
        across = ids[step:] != ids[:-step]
        differences.append(colours[step:][across].astype(int) - colours[:-step][across])
    pairs = np.concatenate(differences)
    return float(np.abs(pairs).mean()) if len(pairs) else 0


def labelled(
    source: Location,
    truth: Location | None = None,
    *,
    split: str | None = None,
    images: Location | None = None,
    keep_crowds: bool = False,
    truth_orientation: Orientation | None = None,
) -> Labelled:
    """Pair the images of a source with their masks.

    Parameters
    ----------
    source : path or URL
        The images, as for `regionmill.run`.
    truth : path or URL, optional
        Their masks. A VOC root, a COCO file, and a folder that has SA-1B's files beside its
        images are their own truth.
    split : str, optional
        Which of a VOC root's images.
    images : path or URL, optional
        The folder of a COCO file's, VOC root's or list's images, if it is not the usual one.
    keep_crowds, truth_orientation
        As for `regionmill.evaluate`.

    Returns
    -------
    Labelled
        A sequence of `(key, pixels, objects)`, for the images that have labels.

    Raises
    ------
    RegionmillError
        If the truth has no masks or matches no image, or the split does not apply.

    Examples
    --------
    >>> key, pixels, objects = labelled("photos", "masks")[0]
    >>> masks = objects.masks()  # bool (n, H, W)
    """
    truth_location = source if truth is None else truth
    source_split, truth_split = voc.share_split(split, source, truth_location)
    listed = open_source(source, split=source_split, images=images)
    if truth is None and not listed.origin.annotated and not _has_sa1b_files(source):
        raise files.refusal(os.fspath(source), "is no VOC root or COCO file, so name its truth")
    opened = open_truth(
        truth_location,
        split=truth_split,
        keep_crowds=keep_crowds,
        truth_orientation=truth_orientation,
    )
    if not opened.has_masks:
        raise files.refusal(opened.url, "has boxes only, and training needs masks")
    labels = match(opened, listed.keys).labels(0, len(listed))
    if crowds := sum(label.crowd_count() for label in labels if label is not None):
        progress.say(f"Left out {crowds:,} crowds; --keep-crowds counts them as objects.")
    return Labelled(listed, [(i, label) for i, label in enumerate(labels) if label is not None])


def _has_sa1b_files(source: Location) -> bool:
    url = files.normalize(source)
    return files.is_folder(url) and bool(first_in_sa1b_form(url, files.walk(url, {".json"})))
