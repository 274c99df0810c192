"""Ground truth: a VOC root, a COCO file, or a folder of masks, of SA-1B's files or of XML boxes."""

from regionmill.storage.truth.index import Truth
from regionmill.storage.truth.labelled import Example, Labelled, labelled
from regionmill.storage.truth.labels import Label
from regionmill.storage.truth.listing import open_truth
from regionmill.storage.truth.matching import Matching, match
from regionmill.storage.truth.objects import Objects

__all__ = [
    "Example",
    "Label",
    "Labelled",
    "Matching",
    "Objects",
    "Truth",
    "labelled",
    "match",
    "open_truth",
]
