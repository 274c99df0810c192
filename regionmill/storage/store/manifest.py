"""A store's root metadata: its settings, where its images are, and the shapes of its arrays."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from types import UnionType
from typing import Any

from regionmill.errors import RegionmillError
from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.sources import Origin
from regionmill.storage.store import layout
from regionmill.storage.store.arrays import Array
from regionmill.storage.store.records import DATA_ARRAYS, Info

FORMAT_VERSION = 2
ROOT_FILE = "zarr.json"
RUNS = "runs"  # a group with a member for each run
REVISIONS = "revisions"  # a group with a copy of the list of images; see `revisions`

# The fields that say how to read the arrays. A checksum covers them from format 2 on.
_STRUCTURE = ("count", "shard_size", "arrays", "revision", "removed", "next_id")
_TYPES: dict[str, type | UnionType] = {
    "settings": dict,
    "fingerprint": dict,
    "weights": dict,
    "origin": dict,
    "category_id": int | str,
    "list_digest": str,
    "classes": list | None,
}


class DamagedStore(RegionmillError):
    """A file of the store is missing, or does not hold what was written."""


@dataclass(frozen=True)
class Manifest:
    """The `regionmill` attribute of the root group. The defaults are those of format 1."""

    count: int  # rows, those of removed images too
    shard_size: int
    settings: dict[str, Any]  # the fields of `Settings`
    fingerprint: Any  # the model's hash and the algorithm's version
    weights: dict[str, str]  # the paths of the user's own `model` and `backbone`, for a rerun
    origin: dict[str, Any]  # the fields of `Origin`
    category_id: int | str
    list_digest: str  # of the first list of images; it identifies the store through all updates
    arrays: dict[str, Array]
    revision: int = 0  # how often the list has been written
    removed: int = 0  # rows that no image has any more
    next_id: int = 0  # no image has had this id, or a higher one
    classes: list[str] | None = None  # the names of the source's class labels
    merged_from: list[str] = field(default_factory=list)
    merged_levels: int = 0  # folders that `merge` put in front of the keys, and that are no classes

    @classmethod
    def read(cls, url: str) -> Manifest | None:
        """Return the manifest of the store at `url`, or None if there is no root file.

        Raises `DamagedStore` if its values are of the wrong types or contradict one another.
        """
        try:
            fields = json.loads(files.read(files.join(url, ROOT_FILE)))["attributes"]["regionmill"]
        except FileNotFoundError:
            return None
        except OSError as error:
            raise files.refusal(url, f"cannot read a store: {files.describe(error)}") from None
        except (KeyError, TypeError, ValueError, RecursionError):
            raise files.refusal(url, "not a regionmill store, or a damaged one") from None
        try:
            return cls._parse(url, fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise DamagedStore(files.redact(f"{url}/{ROOT_FILE}: is damaged: {cause}")) from None

    @classmethod
    def _parse(cls, url: str, fields: dict[str, Any]) -> Manifest:
        version = fields.pop("format_version")
        _require_count("format_version", version)
        if version > FORMAT_VERSION:
            raise files.refusal(url, f"store format {version} needs a newer regionmill")
        for name in ("count", "shard_size"):
            _require_count(name, fields[name])
        for name, kind in _TYPES.items():
            if not isinstance(fields.get(name), kind):
                raise ValueError(f"{name} is missing, or of the wrong type")
        if version > 1 and fields.pop("checksum") != _checksum(fields):
            raise ValueError(f"one of {', '.join(_STRUCTURE)} has been altered")
        arrays = {array["name"]: Array(**array) for array in fields.pop("arrays")}
        fields["settings"] = Settings().as_dict() | fields["settings"]  # format 1 lacks some
        manifest = cls(**fields, arrays=arrays)
        manifest._check()
        return manifest

    def _check(self) -> None:
        for array in self.arrays.values():
            for size in (array.width, array.shard_rows, array.block_rows, array.chunk_width):
                _require_count(f"a size of {array.name}", size)
        expected = layout.list_arrays(self.count, self.arrays["keys"].width)
        if any(self.arrays[name] != expected[name] for name in ("keys", "key_hashes")):
            raise ValueError(f"count {self.count} does not fit the arrays")
        for name in (*DATA_ARRAYS, "causes", "info"):
            if self.arrays[name].shard_rows != self.shard_size:
                raise ValueError(f"shard_size {self.shard_size} does not fit the arrays")
        if not isinstance(Origin(**self.origin).root, str):
            raise ValueError("origin is of the wrong type")
        try:
            Settings.of(**self.settings)
        except RegionmillError as error:
            raise ValueError(error) from None

    def metadata(self) -> dict[str, bytes]:
        """Return every `zarr.json` of the store by its path, with the root's last."""
        fields = asdict(self) | {"arrays": [asdict(array) for array in self.arrays.values()]}
        attributes = {"format_version": FORMAT_VERSION, **fields, "checksum": _checksum(fields)}
        documents = {
            f"{name}/{ROOT_FILE}": json.dumps(array.metadata(self.count), indent=2).encode()
            for name, array in self.arrays.items()
        }
        for name in (REVISIONS, RUNS):
            documents[f"{name}/{ROOT_FILE}"] = group_metadata({})
        return documents | {ROOT_FILE: group_metadata({"regionmill": attributes})}

    @property
    def shard_count(self) -> int:
        return -(-self.count // self.shard_size)

    @property
    def has_extras(self) -> bool:
        """Whether rows hold objectness, areas and extents. In format 1 they do not."""
        return self.arrays["info"].width == len(Info._fields)

    def rows(self, shard: int) -> range:
        return range(shard * self.shard_size, min((shard + 1) * self.shard_size, self.count))

    def other_settings(self, asked: Mapping[str, Any]) -> list[str]:
        """Describe each setting of the store that differs from the one asked for."""
        return [
            f"{name} {self.settings[name]}, not {value}"
            for name, value in asked.items()
            if name in self.settings and self.settings[name] != value
        ]


def group_metadata(attributes: Mapping[str, Any]) -> bytes:
    """Return the `zarr.json` of a group."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return json.dumps(group, indent=2).encode()


def _require_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} is {value!r:.40}, not a whole number from 1")


def _checksum(fields: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps([fields[name] for name in _STRUCTURE], sort_keys=True).encode())
