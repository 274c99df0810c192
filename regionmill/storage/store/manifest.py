"""What a store freezes when it is made: its images, its settings and the shape of its arrays."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Any

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.sources import Source
from regionmill.storage.store.arrays import Array
from regionmill.storage.store.records import BOX_COLUMNS, CAUSE_BYTES, Info

FORMAT_VERSION = 1
ROOT_FILE = "zarr.json"
RUNS = "runs"  # a group with one member per run; its metadata is the last thing made

LIST_ARRAYS = ("keys", "key_hashes", "entries")

_MAX_PROPOSALS = 32768
_LIST_BLOCK = 256


@dataclass(frozen=True)
class Manifest:
    """The `regionmill` attribute of the root group."""

    count: int
    shard_size: int
    settings: dict[str, Any]
    fingerprint: Any  # model hashes and the algorithm's version
    weights: dict[str, str]  # the paths of the user's own `model` and `backbone`, for a rerun
    origin: dict[str, Any]
    category_id: int
    list_digest: str
    arrays: dict[str, Array]

    @classmethod
    def plan(
        cls,
        source: Source,
        shard_size: int,
        settings: dict[str, Any],
        fingerprint: Any,
        category_id: int = 1,
        weights: dict[str, str] | None = None,
    ) -> Manifest:
        key_width = max(map(len, map(str.encode, source.keys)))
        return cls(
            count=len(source),
            shard_size=shard_size,
            settings=_as_json(settings),
            fingerprint=_as_json(fingerprint),
            weights=weights or {},
            origin=source.origin.as_dict(),
            category_id=category_id,
            list_digest=_digest(source),
            arrays=_arrays(len(source), shard_size, key_width, settings.get("top_k")),
        )

    @classmethod
    def read(cls, url: str) -> Manifest | None:
        """The manifest of the store at `url`, or None if there is no root file."""
        name = files.redact(url)
        try:
            fields = json.loads(files.read(files.join(url, ROOT_FILE)))["attributes"]["regionmill"]
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                raise RegionmillError(f"{name}: store format {version} needs a newer regionmill")
            arrays = {array["name"]: Array(**array) for array in fields.pop("arrays")}
            return cls(**fields, arrays=arrays)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise RegionmillError(f"{name}: cannot read a store: {files.describe(error)}") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise RegionmillError(f"{name}: not a regionmill store, or a damaged one") from None

    def as_attributes(self) -> dict[str, Any]:
        fields = asdict(self)
        fields["arrays"] = list(fields["arrays"].values())
        return {"regionmill": {"format_version": FORMAT_VERSION, **fields}}

    @property
    def shard_count(self) -> int:
        return -(-self.count // self.shard_size)

    def positions(self, shard: int) -> range:
        return range(shard * self.shard_size, min((shard + 1) * self.shard_size, self.count))

    def other_settings(self, asked: dict[str, Any]) -> list[str]:
        own = self.settings
        return [f"{k} {own[k]}, not {v}" for k, v in asked.items() if own.get(k, v) != v]

    def differences(self, asked: Manifest) -> list[str]:
        """Why a run of `asked` cannot continue this store. The images' root may differ."""
        found = self.other_settings(asked.settings)
        if not found and self.fingerprint != asked.fingerprint:
            found.append(f"the model or algorithm {self.fingerprint}, not {asked.fingerprint}")
        if self.count != asked.count:
            found.append(f"another list of images ({self.count:,} of them, not {asked.count:,})")
        elif self.list_digest != asked.list_digest:
            found.append("another list of images (as many, with other names, ids or order)")
        return found


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _digest(source: Source) -> str:
    digest = hashlib.sha256()
    for start in range(0, len(source), 65536):
        digest.update("".join(f"{key}\0" for key in source.keys[start : start + 65536]).encode())
    for numbers in (source.ids, source.spans):
        if numbers is not None:
            digest.update(numbers.astype("<i8").tobytes())
    return digest.hexdigest()


def _arrays(count: int, shard_size: int, key_width: int, top_k: int | None) -> dict[str, Array]:
    def whole_list(name: str, dtype: str, width: int, block_rows: int) -> Array:
        return Array(name, dtype, width, _round_up(count, block_rows), block_rows, width)

    def per_shard(name: str, dtype: str, width: int) -> Array:
        return Array(name, dtype, width, shard_size, shard_size, width)

    def per_image(name: str, dtype: str, width: int, chunk_width: int) -> Array:
        return Array(name, dtype, _round_up(width, chunk_width), shard_size, 1, chunk_width)

    most = min(top_k or _MAX_PROPOSALS, _MAX_PROPOSALS)
    bits_width = min(most * 4096, 2**24)  # 4,096 bytes are 32,768 superpixels
    arrays = [
        whole_list("keys", "<u1", key_width, _LIST_BLOCK),
        whole_list("key_hashes", "<u4", 1, min(count, 2**20)),
        whole_list("entries", "<i8", 3, _LIST_BLOCK),
        per_image("boxes", "<f4", most * BOX_COLUMNS, min(most, 1024) * BOX_COLUMNS),
        per_image("labels", "<u2", 2**19, 2**16),
        per_image("bits", "<u1", bits_width, min(most * 128, 2**17)),
        per_shard("causes", "<u1", CAUSE_BYTES),
        per_shard("info", "<u4", len(Info._fields)),
    ]
    return {array.name: array for array in arrays}


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
