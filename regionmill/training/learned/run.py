"""`regionmill train fast|deep` from start to end: data, checkpoints and validation."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from regionmill.errors import RegionmillError
from regionmill.models import save_model
from regionmill.models.backbone import with_backbone
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.storage.bsds import read_bsds
from regionmill.storage.truth import Labelled
from regionmill.tasks.learned.recipe import VERSION
from regionmill.tasks.recipe import Model
from regionmill.training.learned.completion import CompletedSet
from regionmill.training.learned.labels import Kind, MaskSet, from_partitions
from regionmill.training.learned.plan import Plan
from regionmill.training.learned.train import train
from regionmill.training.learned.validation import recall_line, unseen
from regionmill.training.learned.views import ImageSet, Views

FINGERPRINTED_IMAGES = 100  # of each set, at least


@dataclass(frozen=True)
class Data:
    """What to train and validate on. `regions` and `parts` are the classes that are no objects."""

    training: Sequence[Labelled]
    validation: Mapping[str, Labelled]
    regions: Sequence[str] = ()
    parts: Sequence[str] = ()
    bsds: str | None = None
    bsds_count: int | None = None

    def image_sets(self) -> list[ImageSet]:
        kinds = dict.fromkeys(self.regions, Kind.REGION) | dict.fromkeys(self.parts, Kind.PART)
        _check_classes(self.training, set(kinds))
        sets: list[ImageSet] = [MaskSet(examples, kinds) for examples in self.training]
        if self.bsds:
            sets.append(from_partitions(read_bsds(self.bsds, slice(self.bsds_count))))
        return sets


def run_training(data: Data, plan: Plan, out: str) -> Iterator[str]:
    """Train and save a model. Yields lines on its recall, and on that of the starting model."""
    validation = {name: unseen(images, data.training) for name, images in data.validation.items()}

    def proposer(model: Model) -> Proposer:
        ready = with_backbone(model, plan.backbone) if model.method == "deep" else model
        return Proposer(Settings(model.method), ready)

    def report(when: str, model: Model) -> Iterator[str]:
        for name, images in validation.items():
            figures = recall_line(proposer(model), images)
            yield f"{when:6} ({name}, {len(images):,} unseen; top 10 / 100 / 1,000): {figures}"

    sets = data.image_sets()
    if plan.start is not None:
        yield from report("Before", plan.start)
        if plan.keep:
            sets = [CompletedSet(images, proposer(plan.start)) for images in sets]
    checkpoints = Path(f"{out}.checkpoints", _fingerprint(data, plan))
    model = train(Views(sets), plan, checkpoints)
    save_model(model, out)
    shutil.rmtree(checkpoints)
    with contextlib.suppress(OSError):  # it may hold those of a training with other choices
        checkpoints.parent.rmdir()
    yield from report("After", model)


def _check_classes(training: Sequence[Labelled], wanted: set[str]) -> None:
    """Raise `RegionmillError` for a class that no mask has, which is most likely mistyped."""
    for examples in training:
        for _, label in examples.labels:
            if not wanted:
                return
            wanted = wanted - set(label.load().classes)
    if wanted:
        raise RegionmillError(f"--regions, --parts: no mask has the class {min(wanted)!r}")


def _fingerprint(data: Data, plan: Plan) -> str:
    """Name the checkpoints after all that decides the result, so that no other run takes them."""
    choices = vars(plan) | {"device": None, "workers": None, "backbone": None}
    identity = [
        VERSION,
        [value.digest if isinstance(value, Model) else value for value in choices.values()],
        [data.regions, data.parts, data.bsds, data.bsds_count],
    ]
    digest = hashlib.sha256(repr(identity).encode())
    for examples in data.training:
        digest.update(repr([examples.source.keys[at] for at, _ in examples.labels]).encode())
        # A sample of the content notices labels that were redone under the same names.
        for index in range(0, len(examples), max(len(examples) // FINGERPRINTED_IMAGES, 1)):
            example = examples[index]
            digest.update(example.pixels.tobytes() + example.objects.areas.tobytes())
    return digest.hexdigest()[:12]
