"""Ground truth, whatever its format.

`open_truth` lists the labelled images as a `Truth`, through the `from_*` module of their format.
`match` pairs them with a source's images. Each has a `Label`, which loads its `Objects`.
"""

from regionmill.storage.truth.labelled import Example, Labelled, labelled
from regionmill.storage.truth.labels import Label, Truth
from regionmill.storage.truth.matching import Matching, match
from regionmill.storage.truth.objects import Objects
from regionmill.storage.truth.opening import open_truth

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
