"""`run --coco`: a COCO results file for each shard, and an index of which image each id means."""

from __future__ import annotations

import hashlib
import json
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regionmill import progress
from regionmill.pipeline.cluster import Cluster
from regionmill.pipeline.schedule import map_shards
from regionmill.storage import files
from regionmill.storage.exports import coco, index, space
from regionmill.storage.images import BadImage, stored_frame
from regionmill.storage.sources import Source
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status

_FORMAT = "run"  # in the index
_FRAME = "stored"  # COCO's annotations refer to the stored pixels
_TYPICAL_WIDTH = 500  # pixels, for an estimate where no image can be read


@dataclass(frozen=True)
class RleFiles:
    """A folder of results. A file's name holds hashes of its store and of its shard's content."""

    folder: str
    manifest: Manifest

    @classmethod
    def checked(cls, folder: str, store_url: str, manifest: Manifest) -> RleFiles:
        """Return the files of a store, after refusing a folder that holds anything else."""
        outer, inner = sorted([f"{store_url}/", f"{folder}/"], key=len)
        if inner.startswith(outer):
            cause = "the store and the RLE files need separate folders, neither inside the other"
            raise files.refusal(folder, cause)
        self = cls(folder, manifest)
        for name in self._names():
            if name == index.NAME:
                is_own = self._is_index_of(store_url)
            else:
                is_own = self._shard_of(name) >= 0
            if not is_own and not name.startswith("."):
                cause = f"holds {name!r}, which is not of this run; name a new folder"
                raise files.refusal(folder, cause)
        return self

    def require_space(self, source: Source, sample: Source | None, parts: int) -> None:
        """Print the estimated size of the missing files, or refuse a disk that is too small."""
        images = (len(source) - len(self._names()) * self.manifest.shard_size) // parts
        if images > 0:
            width = _TYPICAL_WIDTH
            if sample is not None:
                with suppress(BadImage, OSError):
                    (_, width), _ = stored_frame(sample.read(0))
            size = coco.estimate(images, self.manifest.settings["top_k"], width)
            progress.say(space.require(self.folder, size))

    def prepare(self, store: Store, will_change: bool) -> None:
        """Make the folder, and have its index say that it is unfinished until `write` is done."""
        if files.is_local(self.folder):
            with files.refusing(self.folder):
                os.makedirs(self.folder, exist_ok=True)
        if will_change:
            index.write(self._index_url, self._header(store), [])

    def write(self, store: Store, shards: Sequence[int], cluster: Cluster) -> None:
        """Bring the files of these shards up to date, and the index once all parts are done."""
        expected = self._expected_names(store, store.shards.outcomes(damaged={}))
        names = set(self._names())
        own = [name for name in names if self._shard_of(name) in shards]
        stale = [name for name in own if name != expected.get(self._shard_of(name))]
        missing = [shard for shard in shards if shard in expected and expected[shard] not in names]
        self.prepare(store, will_change=bool(stale or missing))
        for name in stale:
            files.remove(files.join(self.folder, name))
        urls = [files.join(self.folder, expected[shard]) for shard in missing]
        written = map_shards(
            store, _write_shard, urls, cluster=cluster, description="writing RLE", shards=missing
        )
        list(written)
        if not self.is_finished():
            self._finish_index(store)

    def is_finished(self) -> bool:
        header = index.read_header(self._index_url)
        return header is not None and header.finished

    def _finish_index(self, store: Store) -> None:
        outcomes = store.shards.outcomes(damaged={})  # anew, since other parts may have ended
        present = {name for name in self._names() if self._shard_of(name) >= 0}
        live = outcomes[store.live_rows()]
        statuses, exifs = live["status"], live["exif"]
        expected = set(self._expected_names(store, outcomes).values())
        if present != expected or (statuses == Status.PENDING).any():
            return
        images = zip(store.keys, store.ids, statuses, exifs.tolist(), strict=True)
        lines = (
            index.Row(key, image_id, _FRAME, exif).line(_FRAME)
            for key, image_id, status, exif in images
            if status == Status.OK
        )
        index.write(self._index_url, self._header(store, list(store.failures(statuses))), lines)

    def _header(self, store: Store, failed: list[str] | None = None) -> index.Header:
        """Return the index's first line. It is finished once the failed images are known."""
        return index.Header(
            format=_FORMAT,
            store=files.redact(store.url),
            list_digest=store.manifest.list_digest,
            orientation=_FRAME,
            root=store.manifest.origin["root"],
            top_k=None,
            filters={},
            failed=failed or [],
            finished=failed is not None,
        )

    def _expected_names(self, store: Store, outcomes: np.ndarray) -> dict[int, str]:
        """Return the file of each shard that has images."""
        names, ids = {}, store.ids
        for shard in range(store.shard_count):
            positions = store.positions(shard)
            if positions:
                rows = store.listed.rows_of(np.array(positions))
                shard_ids = json.dumps(ids[positions.start : positions.stop]).encode()
                content = zlib.crc32(shard_ids + outcomes[rows].tobytes())
                names[shard] = f"{self._prefix}{shard:05}-{content:08x}.json"
        return names

    def _shard_of(self, name: str) -> int:
        """Return the shard of one of this store's files, or -1."""
        found = re.fullmatch(rf"{self._prefix}(\d+)-[0-9a-f]{{8}}\.json", name)
        return int(found[1]) if found else -1

    def _is_index_of(self, store_url: str) -> bool:
        header, own = index.read_header(self._index_url), self.manifest
        if header is None or header.format != _FORMAT:
            return False
        return header.is_from(files.redact(store_url), own.list_digest, own.origin["root"])

    @cached_property
    def _prefix(self) -> str:
        own = self.manifest
        identity = [own.settings, own.fingerprint, own.list_digest, own.category_id]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return f"shard-{digest[:8]}-"

    @property
    def _index_url(self) -> str:
        return index.location(self.folder, is_folder=True)

    def _names(self) -> list[str]:
        with files.refusing(self.folder):
            return files.names(self.folder)


def _write_shard(store: Store, shard: int, url: str) -> None:
    frame = store.settings["orientation"]
    results = (
        coco.results(
            image.proposals.reoriented(image.record.exif, frame, _FRAME),
            image.entry.image_id,
            store.category_id,
        )
        for image in store.shard(shard)
        if image.record.ok
    )
    coco.write_results(url, results)
