"""Images together with their objects, for training."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from regionmill import progress
from regionmill.regions.exif import ORIENTATIONS, Orientation
from regionmill.storage import files, images, voc
from regionmill.storage.files import Location
from regionmill.storage.sources import Source, open_source
from regionmill.storage.truth import checking, from_sa1b
from regionmill.storage.truth.frames import choose_frame, unknown_frame
from regionmill.storage.truth.labels import Label
from regionmill.storage.truth.matching import match
from regionmill.storage.truth.objects import Objects
from regionmill.storage.truth.opening import open_truth

_TURNED_PHOTOS = 16  # that are read to learn the frame of a set's labels
_ACROSS_AN_EDGE = 8  # pixels, since a drawn outline misses the edge by a few
# Outlines in the right frame have about twice the contrast, and in the wrong one seldom 1.5 times.
_CONTRAST_MARGIN = math.log(1.5)


class Example(NamedTuple):
    """An image with those of its objects that have masks."""

    key: str
    pixels: np.ndarray  # uint8 (H, W, 3), in the same frame as the objects
    objects: Objects


class _Photo(NamedTuple):
    """An image as it is stored, with its objects for each frame that they may be in."""

    key: str
    pixels: np.ndarray
    exif: int
    placements: dict[str, Objects]

    def example(self, frame: str) -> Example:
        pixels = images.turn_upright(self.pixels, self.exif if frame == "upright" else 1)
        objects = self.placements[frame]
        return Example(self.key, pixels, objects.subset(objects.has_mask))

    def fits(self) -> dict[str, float]:
        """Return how well the labels follow the picture's edges, for each of their frames."""
        return {frame: _outline_contrast(self.example(frame)) for frame in self.placements}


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
        photo = self._read(index)
        frames = list(photo.placements)
        return photo.example(frames[0] if len(frames) == 1 else self._frame_of(photo))

    def _read(self, index: int) -> _Photo:
        position, label = self.labels[index]
        key = self.source.keys[position]
        url = self.source.origin.url(key)
        try:
            with files.refusing(url):
                picture = images.load(self.source.read(position), "stored")
        except images.BadImage as error:
            raise files.refusal(url, error) from None
        placements = label.placements(key, picture.size, picture.exif)
        return _Photo(key, picture.pixels, picture.exif, placements)

    def _frame_of(self, photo: _Photo) -> str:
        """Decide the frame of labels whose size fits both. Raises if that would be a guess."""
        if not photo.placements["stored"].has_mask.any():
            return "stored"
        frame = self._usual_frame or choose_frame((), photo.fits(), 1, _CONTRAST_MARGIN)
        if frame is None:
            raise unknown_frame(photo.placements["stored"].origin, photo.key)
        return frame

    @cached_property
    def _usual_frame(self) -> str | None:
        """The frame of the labels on a sample of the turned photos, if they agree on one."""
        is_local = files.is_local(self.source.origin.root)
        sample = checking.map_sample(self._read_if_turned, range(len(self)), self.source, is_local)
        shown: set[str] = set()
        undecided = []
        for photo in islice(filter(None, sample), _TURNED_PHOTOS):
            if len(photo.placements) == 1:
                shown.update(photo.placements)
            else:
                undecided.append(photo.fits())
        count = max(len(undecided), 1)
        fits = {frame: sum(fit[frame] for fit in undecided) / count for frame in ORIENTATIONS}
        return choose_frame(shown, fits, count, _CONTRAST_MARGIN)

    def _read_if_turned(self, index: int) -> _Photo | None:
        position, _ = self.labels[index]
        with suppress(OSError, images.BadImage):  # a bad image gets its error when it is asked for
            _, exif = images.stored_frame(self.source.read(position, images.HEADER_BYTES))
            if exif != 1:
                return self._read(index)
        return None


def _outline_contrast(example: Example) -> float:
    """Return the log of the mean difference between nearby pixels of different objects."""
    pixels = example.pixels
    instances = np.zeros(pixels.shape[:2], np.int32)
    for index, (top, left, mask) in enumerate(example.objects.patches or (), 1):
        instances[top : top + mask.shape[0], left : left + mask.shape[1]][mask] = index
    step, differences = _ACROSS_AN_EDGE, []
    for colours, ids in ((pixels, instances), (pixels.swapaxes(0, 1), instances.T)):
        across = ids[step:] != ids[:-step]
        differences.append(colours[step:][across].astype(int) - colours[:-step][across])
    pairs = np.concatenate(differences)
    return math.log1p(np.abs(pairs).mean()) if len(pairs) else 0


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
        If the truth has no masks or matches no image, or the split does not apply. An example
        raises it when it is read, if its files are bad or nothing tells its labels' frame.

    Examples
    --------
    >>> key, pixels, objects = labelled("photos", "masks")[0]
    >>> masks = objects.masks()  # bool (n, H, W)
    """
    truth_location = source if truth is None else truth
    source_split, truth_split = voc.share_split(split, source, truth_location)
    listed = open_source(source, split=source_split, images=images)
    if truth is None and not listed.origin.annotated and not _has_sa1b_files(source):
        cause = "is no VOC root or COCO file, so give its labels, as in --truth masks/"
        raise files.refusal(os.fspath(source), cause)
    opened = open_truth(
        truth_location,
        split=truth_split,
        keep_crowds=keep_crowds,
        truth_orientation=truth_orientation,
    )
    if not opened.has_masks:
        raise files.refusal(opened.url, "has boxes only, and training needs masks")
    labels = match(opened, listed.keys).labels(0, len(listed))
    present = [(position, label) for position, label in enumerate(labels) if label is not None]
    crowds = sum(label.crowd_count() for _, label in present)
    if crowds:
        progress.say(f"Left out {crowds:,} crowds; --keep-crowds counts them as objects.")
    return Labelled(listed, present)


def _has_sa1b_files(source: Location) -> bool:
    url = files.normalize(source)
    paths = files.walk(url, {".json"}) if files.is_folder(url) else []
    return from_sa1b.first_in_form(url, paths) is not None
