"""`run --coco`: a COCO results file for each shard."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.exports import coco, space
from regionmill.storage.images import BadImage, stored_frame
from regionmill.storage.sources import Source
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.reader import Store


@dataclass(frozen=True)
class RleFiles:
    """The names hold a hash of all that decides the content, so no other run's file is reused."""

    folder: str
    prefix: str
    category_id: int

    @classmethod
    def of(cls, folder: str, manifest: Manifest, source: Source) -> RleFiles:
        """The files of a run, in a folder that holds nothing else."""
        content = [
            manifest.settings,
            manifest.fingerprint,
            manifest.list_digest,
            source.category_id,
        ]
        digest = hashlib.sha256(
            json.dumps(content, sort_keys=True).encode() + source.ids.tobytes()
        ).hexdigest()
        self = cls(folder, f"shard-{digest[:8]}-", source.category_id)
        for name in self._names():
            if not name.startswith((self.prefix, ".")):
                raise RegionmillError(
                    f"{files.redact(folder)}: holds {name!r}, which is not of this run; "
                    "name a new folder"
                )
        return self

    def url(self, shard: int) -> str:
        return files.join(self.folder, self._name(shard))

    def missing(self, shards: Iterable[int]) -> list[int]:
        names = set(self._names())
        return [shard for shard in shards if self._name(shard) not in names]

    def require_space(self, images: int, top_k: int | None, sample: Source | None) -> str:
        """The estimated size in words, or a refusal if the disk is too small."""
        width = 500
        with suppress(BadImage, OSError):
            width = stored_frame(sample.read(0))[0][1] if sample else width
        return space.require(self.folder, coco.estimate(images, top_k, width))

    def prepare(self, shards: Iterable[int], stale: Sequence[int]) -> list[int]:
        """Drop the files of the shards that are about to change, and say which have none."""
        if files.is_local(self.folder):
            try:
                os.makedirs(self.folder, exist_ok=True)
            except OSError as error:
                raise RegionmillError(f"{self.folder}: {files.describe(error)}") from None
        for shard in set(stale).difference(self.missing(stale)):
            files.remove(self.url(shard))
        return self.missing(shards)

    def write(self, store: Store, shard: int, ids: Sequence[int]) -> None:
        """COCO's frame is that of the stored pixels."""
        upright = store.settings["orientation"] == "upright"
        results = (
            coco.results(
                image.proposals.unturned(image.record.exif if upright else 1),
                image_id,
                self.category_id,
            )
            for image, image_id in zip(store.shard(shard), ids, strict=True)
            if image.record.ok
        )
        coco.write_results(self.url(shard), results)

    def _name(self, shard: int) -> str:
        return f"{self.prefix}{shard:05}.json"

    def _names(self) -> list[str]:
        try:
            return files.names(self.folder)
        except OSError as error:
            raise RegionmillError(f"{files.redact(self.folder)}: {files.describe(error)}") from None
