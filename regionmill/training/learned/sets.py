"""Sets of training images: read from masks, completed by a model, and cached."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from skimage import data

from regionmill.proposer import Proposer
from regionmill.regions.overlap import Patch
from regionmill.regions.proposals import Proposals
from regionmill.storage.bsds import Segmented
from regionmill.storage.truth import Labelled
from regionmill.training.learned.labels import Kind, TrainingImage

LARGEST_SIDE = 2048  # a larger image is shrunk to this, since no view shows finer detail
# What a model adds as an object is taught as certain, so it must be likelier than not. At a lower
# limit, training turns doubts into objects, and `--objects` loses precision.
MIN_CONFIDENCE = 0.5
MIN_PREDICTED_IOU = 0.5  # of what it adds as another region
MIN_UNLABELLED = 0.8  # the share of such a region that no mask may cover
MAX_REMEMBERED = 1000  # images whose added regions stay in memory, at 0.4 MB each


class ImageSet(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> TrainingImage: ...


@dataclass(frozen=True)
class MaskSet:
    """Images with masks, each read when it is asked for. A class not in `kinds` is an object."""

    examples: Labelled
    kinds: Mapping[str, Kind] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> TrainingImage:
        _, pixels, objects = self.examples[index]
        kinds = [self.kinds.get(name, Kind.OBJECT) for name in objects.classes]
        masks = zip(objects.patches or (), kinds, strict=True)
        image = TrainingImage.painted(pixels, masks, objects.void)
        scale = LARGEST_SIDE / max(image.size)
        return image.scaled(scale) if scale < 1 else image


@dataclass(frozen=True)
class CompletedSet:
    """The images of a set, with the proposer's objects and regions added where no label is.

    Masks of pedestrians alone would otherwise teach that cars and dogs are background.
    """

    images: ImageSet
    proposer: Proposer
    _found: dict[int, dict[Kind, Proposals]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> TrainingImage:
        image = self.images[index]
        if image.exhaustive:
            return image
        regions, kinds = image.regions.copy(), image.kinds.tolist()
        for kind, found in self._propose(index, image).items():
            for rank, (left, top, right, bottom) in enumerate(found.boxes):
                wholes = regions[0, top:bottom, left:right]
                mask = found.mask(rank)[top:bottom, left:right]
                free = mask & (wholes == 0)
                if np.count_nonzero(free) >= MIN_UNLABELLED * np.count_nonzero(mask):
                    wholes[free] = len(kinds)
                    kinds.append(kind)
        return TrainingImage(image.pixels, regions, np.array(kinds, np.uint8), exhaustive=True)

    def _propose(self, index: int, image: TrainingImage) -> dict[Kind, Proposals]:
        """Return the image's objects, and then its well-fitting regions of any kind."""
        if index in self._found:
            return self._found[index]
        proposals = self.proposer(image.pixels)
        by_fit = proposals[np.argsort(-proposals.predicted_iou, kind="stable")]
        found = {
            Kind.OBJECT: proposals.filter(objects=True, min_confidence=MIN_CONFIDENCE),
            Kind.REGION: by_fit.filter(min_predicted_iou=MIN_PREDICTED_IOU, mask_nms=0.2),
        }
        if len(self._found) < MAX_REMEMBERED:
            self._found[index] = found
        return found


@dataclass
class CachedSet:
    """The images of a set. Those read first stay in memory, until `room` bytes are used up."""

    images: ImageSet
    room: int
    _kept: dict[int, TrainingImage] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> TrainingImage:
        if index in self._kept:
            return self._kept[index]
        image = self.images[index]
        size = image.pixels.nbytes + image.regions.nbytes
        if size <= self.room:
            self._kept[index] = image
            self.room -= size
        return image


def everyday_photos(proposer: Proposer, count: int) -> list[TrainingImage]:
    """Return about `count` copies of scikit-image's sample photos, labelled by the proposer.

    Trained on beside images of another field, they remind a model of what it knew.
    """
    left_view, *_ = data.stereo_motorcycle()
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), left_view]
    photos.append(np.dstack([data.camera()] * 3))
    completed = CompletedSet([TrainingImage.painted(pixels, []) for pixels in photos], proposer)
    images = [completed[index] for index in range(len(photos))]
    return images * max(count // len(images), 1)


def from_partitions(scenes: Iterable[Segmented]) -> list[TrainingImage]:
    """Return an image for each person's partition of each scene."""
    images = []
    for scene in scenes:
        for segments in scene.segmentations:
            masks = [(Patch.of(segments == label), Kind.REGION) for label in np.unique(segments)]
            images.append(TrainingImage.painted(scene.pixels, masks))
    return images
