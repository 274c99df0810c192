"""Let the starting model label what a user's masks leave out.

Masks of pedestrians alone would otherwise teach that cars and dogs are background.
"""

from dataclasses import dataclass, field

import numpy as np

from regionmill.proposer import Proposer
from regionmill.regions.proposals import Proposals
from regionmill.training.learned.labels import Kind, TrainingImage
from regionmill.training.learned.views import ImageSet

MIN_CONFIDENCE, MIN_PREDICTED_IOU = 0.3, 0.5
MIN_UNLABELLED = 0.8  # of a region, for it to be added
MAX_REMEMBERED = 1000  # images, whose regions take 0.4 MB each


@dataclass(frozen=True)
class CompletedSet:
    """The images of a set, with the proposer's objects and regions added where no label is."""

    images: ImageSet
    proposer: Proposer
    _found: dict[int, tuple[Proposals, Proposals]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> TrainingImage:
        image = self.images[index]
        if image.exhaustive:
            return image
        regions, kinds = image.regions.copy(), image.kinds.tolist()
        for kind, proposals in zip(
            (Kind.OBJECT, Kind.REGION), self._propose(index, image), strict=True
        ):
            for rank, (left, top, right, bottom) in enumerate(proposals.boxes):
                wholes = regions[0, top:bottom, left:right]
                mask = proposals.mask(rank)[top:bottom, left:right]
                free = mask & (wholes == 0)
                if np.count_nonzero(free) >= MIN_UNLABELLED * np.count_nonzero(mask):
                    wholes[free] = len(kinds)
                    kinds.append(kind)
        return TrainingImage(image.pixels, regions, np.array(kinds, np.uint8), exhaustive=True)

    def _propose(self, index: int, image: TrainingImage) -> tuple[Proposals, Proposals]:
        """Return the image's objects, and its well-fitting regions of any kind."""
        if index in self._found:
            return self._found[index]
        proposals = self.proposer(image.pixels)
        objects = proposals.filter(objects=True, min_confidence=MIN_CONFIDENCE)
        regions = proposals[np.argsort(-proposals.predicted_iou, kind="stable")]
        regions = regions.filter(min_predicted_iou=MIN_PREDICTED_IOU, mask_nms=0.2)
        if len(self._found) < MAX_REMEMBERED:
            self._found[index] = objects, regions
        return objects, regions
