"""`regionmill train fast|deep` from start to end: data, checkpoints and validation."""

import contextlib
import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from regionmill.errors import RegionmillError
from regionmill.methods import METHODS
from regionmill.models import save_model
from regionmill.models.backbone import with_backbone
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.storage.bsds import read_bsds
from regionmill.storage.truth import Labelled
from regionmill.tasks.recipe import Model
from regionmill.training.learned.labels import Kind
from regionmill.training.learned.plan import Plan
from regionmill.training.learned.sets import (
    CachedSet,
    CompletedSet,
    ImageSet,
    MaskSet,
    everyday_photos,
    from_partitions,
)
from regionmill.training.learned.train import train
from regionmill.training.learned.validation import Measured, report, unseen
from regionmill.training.learned.views import Views

FINGERPRINTED_IMAGES = 100  # of each set, at least
CACHE_BYTES = 2 << 30  # for decoded images, over all sets and processes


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
        _check_masks(self.training, set(kinds))
        sets: list[ImageSet] = [MaskSet(examples, kinds) for examples in self.training]
        if self.bsds:
            sets.append(from_partitions(read_bsds(self.bsds, slice(self.bsds_count))))
        return sets


def run_training(data: Data, plan: Plan, out: str) -> list[str]:
    """Train and save a model. Returns a table for each validation set, before and after."""
    validation = {name: unseen(images, data.training) for name, images in data.validation.items()}
    sets = data.image_sets()
    before, reminders = {}, []
    if plan.start is not None:
        # This comes first, so that a validation image that cannot be read costs no training.
        start = _proposer(plan.start, plan)
        before = {name: Measured.of(start, images) for name, images in validation.items()}
        if plan.keep:
            sets = [CompletedSet(images, start) for images in sets]
            # Sets are drawn from by the root of their size, so these are two fifths of the views.
            reminders = [everyday_photos(start, sum(map(len, sets)) // 2)]
    room = CACHE_BYTES // len(sets) // (plan.workers + 1)
    views = Views([*(CachedSet(images, room) for images in sets), *reminders])

    checkpoints = Path(f"{out}.checkpoints", _fingerprint(data, plan))
    model = train(views, plan, checkpoints)
    trained = _proposer(model, plan)
    after = {name: Measured.of(trained, images) for name, images in validation.items()}
    save_model(model, out)
    shutil.rmtree(checkpoints)
    with contextlib.suppress(OSError):  # it may still hold the checkpoints of other trainings
        checkpoints.parent.rmdir()
    return [report(name, before.get(name), after[name]) for name in validation]


def _proposer(model: Model, plan: Plan) -> Proposer:
    ready = with_backbone(model, plan.backbone) if model.method == "deep" else model
    return Proposer(Settings(model.method), ready)


def _check_masks(training: Sequence[Labelled], wanted: set[str]) -> None:
    """Raise `RegionmillError` if all masks are empty, or if none has one of the wanted classes."""
    seen: set[str] = set()
    for examples in training:
        for _, label in examples.labels:
            seen.update(label.load().classes)
            if seen and seen >= wanted:
                return
    if not seen:
        raise RegionmillError(f"{training[0].source.origin.root}: no mask holds an object")
    raise RegionmillError(f"--regions, --parts: no mask has the class {min(wanted - seen)!r}")


def _fingerprint(data: Data, plan: Plan) -> str:
    """Name the checkpoints after all that decides the result, so that no other run takes them."""
    choices = vars(plan) | {"device": None, "workers": None, "backbone": None}
    values = [value.digest if isinstance(value, Model) else value for value in choices.values()]
    version = METHODS[plan.method].version
    identity = [version, values, data.regions, data.parts, data.bsds, data.bsds_count]
    digest = hashlib.sha256(repr(identity).encode())
    for examples in data.training:
        digest.update(repr([examples.source.keys[at] for at, _ in examples.labels]).encode())
        # A sample of the content notices labels that were redone under the same names.
        for index in range(0, len(examples), max(len(examples) // FINGERPRINTED_IMAGES, 1)):
            example = examples[index]
            digest.update(example.pixels.tobytes() + example.objects.areas.tobytes())
    return digest.hexdigest()[:12]
