"""Make a store, and bring its list of images in line with its source.

An update only appends rows and marks rows as removed. A changed image gets a new row under its old
id. No row ever passes to another image, so readers and slow writers cannot mix two images up.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.sources import Source
from regionmill.storage.store import layout, revisions
from regionmill.storage.store.changes import Comparison
from regionmill.storage.store.ids import give_ids
from regionmill.storage.store.image_list import ImageList, classes_of, spans_of
from regionmill.storage.store.keys import KEYS_AT_ONCE
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import ImageId, Status


@dataclass(frozen=True)
class WantedIds:
    """The ids that a COCO file gives a source's images."""

    ids: Sequence[ImageId | None] | None = None  # by index in the source
    next_id: int = 0  # the least id for an image that has none
    category_id: ImageId = 1

    @classmethod
    def of(cls, source: Source) -> WantedIds:
        return cls(source.given_ids, 0, source.category_id)


def first_manifest(
    source: Source,
    settings: Settings,
    fingerprint: Any,
    category_id: ImageId = 1,
    weights: dict[str, str] | None = None,
    shard_size: int | None = None,
) -> Manifest:
    """Plan a new store. Nothing is written."""
    shard_size = shard_size or layout.shard_size(len(source), settings.method, settings.resolution)
    return Manifest(
        count=len(source),
        shard_size=shard_size,
        settings=_as_json(settings.as_dict()),
        fingerprint=_as_json(fingerprint),
        weights=weights or {},
        origin=source.origin.as_dict(),
        category_id=category_id,
        list_digest=list_digest(source),
        arrays=layout.result_arrays(shard_size, settings.top_k, settings.resolution),
        classes=_class_names(source),
    )


def write_first_list(url: str, manifest: Manifest, source: Source, wanted: WantedIds) -> None:
    """Write a row for each image. Another writer may win, so compare with the store afterwards."""
    given = give_ids(source.keys, wanted.ids, next_id=wanted.next_id)
    manifest = replace(manifest, next_id=given.next_id)
    commit_list(url, manifest, ImageList.of(source, given.ids))


def commit_list(url: str, manifest: Manifest, images: ImageList) -> bool:
    """Write the revision that follows `manifest`. Return False if another writer was first."""
    revised = replace(manifest, revision=manifest.revision + 1)
    return revisions.commit(url, revised.revision, images.store_files(revised))


def needs_amending(comparison: Comparison) -> bool:
    """Whether the same images now lie elsewhere in their archives, or have other class labels."""
    store, source = comparison.store, comparison.source
    if _class_names(source) != store.manifest.classes:
        return True
    if source.spans is None and source.classes is None:
        return False
    stored, indices = store.listed.entries()[store.live_rows()], comparison.indices
    same_spans = np.array_equal(stored["span"], spans_of(source)[indices])
    same_classes = np.array_equal(stored["class"], classes_of(source)[indices])
    return not (same_spans and same_classes)


def update_list(comparison: Comparison, wanted: WantedIds) -> bool:
    """Make the store list the source's images. Return False if another writer was first."""
    store, source, indices = comparison.store, comparison.source, comparison.indices
    manifest, rows = store.manifest, store.live_rows()
    images = ImageList.read(store.listed)

    is_replaced = comparison.changed | comparison.missing
    is_kept = (indices >= 0) & ~is_replaced
    images.removed[rows[~is_kept]] = manifest.revision + 1
    images.spans[rows[is_kept]] = spans_of(source)[indices[is_kept]]
    images.classes[rows[is_kept]] = classes_of(source)[indices[is_kept]]

    old_rows = rows[is_replaced]
    old_ids = [images.ids[row] for row in old_rows]
    replacements = ImageList.of(source[indices[is_replaced]], old_ids)
    had_proposals = comparison.statuses[is_replaced] == Status.OK
    replacements.replaces = np.where(had_proposals, old_rows, images.replaces[old_rows])

    added = source[comparison.added]
    wanted_ids = None if wanted.ids is None else [wanted.ids[i] for i in comparison.added]
    next_id = max(manifest.next_id, wanted.next_id)
    given = give_ids(added.keys, wanted_ids, images.keys, images.ids, next_id)

    whole = ImageList.joined([images, replacements, ImageList.of(added, given.ids)])
    origin, classes = source.origin.as_dict(), _class_names(source)
    revised = replace(manifest, origin=origin, classes=classes, next_id=given.next_id)
    return commit_list(store.url, revised, whole)


def forget_replaced_rows(store: Store, positions: np.ndarray) -> None:
    """Keep images that are about to be rebuilt from reading as the ones that they replaced."""
    if store.manifest.removed:
        images, rows = ImageList.read(store.listed), store.listed.rows_of(positions)
        if (images.replaces[rows] >= 0).any():
            images.replaces[rows] = -1
            commit_list(store.url, store.manifest, images)


def require_same_settings(url: str, manifest: Manifest, asked: dict[str, Any]) -> None:
    """Raise `RegionmillError` if the store was made with other settings than these."""
    if differences := manifest.other_settings(_as_json(asked)):
        raise files.refusal(url, f"was made with {' and '.join(differences)}; name a new store")


def require_same_model(url: str, manifest: Manifest, asked: Manifest) -> None:
    """Raise `RegionmillError` if the store was made by another model or algorithm."""
    if manifest.fingerprint != asked.fingerprint:
        raise files.refusal(
            url,
            f"was made with {model_difference(manifest, asked)}, and a store never mixes two; "
            "name a new store, or go on with the release and the --model that began it",
        )


def model_difference(one: Manifest, other: Manifest) -> str:
    """Describe how the first of two stores' models or algorithms differs from the second."""
    version, other_version = one.fingerprint.get("algorithm"), other.fingerprint.get("algorithm")
    if version != other_version:
        return f"version {version} of the algorithm, not {other_version}"
    return f"{_model_name(one)}, not {_model_name(other)}"


def _model_name(manifest: Manifest) -> str:
    name = manifest.weights.get("model", "the shipped model")
    return f"{name} ({manifest.fingerprint.get('model')!s:.12})"


def list_digest(source: Source) -> str:
    """Return a hash of a source's keys, ids and spans."""
    digest = hashlib.sha256()
    for start in range(0, len(source), KEYS_AT_ONCE):
        keys = source.keys[start : start + KEYS_AT_ONCE]
        digest.update("".join(f"{key}\0" for key in keys).encode())
    for numbers in (source.ids, source.spans):
        if numbers is not None:
            digest.update(numbers.astype("<i8").tobytes())
    return digest.hexdigest()


def _class_names(source: Source) -> list[str] | None:
    return None if source.classes is None else list(source.classes.names)


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda scalar: scalar.item()))
