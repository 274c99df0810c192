"""One image of a store: its place, its outcome, its proposals and its file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.sources import Origin
from regionmill.storage.store.records import Entry, Record, Status, image_checksum
from regionmill.storage.store.rows import Row
from regionmill.storage.store.shards import Shards

if TYPE_CHECKING:
    from regionmill.regions.proposals import Proposals


class NoProposals(RegionmillError):
    """The image failed, or its turn has not come."""


@dataclass(frozen=True)
class Image:
    """All that a store holds about one image."""

    entry: Entry
    record: Record
    _origin: Origin = field(repr=False)
    _shards: Shards = field(repr=False)
    _row: int = field(repr=False)
    _result: Row = field(repr=False)

    @property
    def proposals(self) -> Proposals:
        """The proposals, decoded anew. `NoProposals` gives the cause if there are none."""
        return self.first(self.record.count)

    def first(self, count: int) -> Proposals:
        """Return `proposals[:count]`, without decoding the masks of the others."""
        self._require_ok()
        return self._shards.proposals(self._row, self._result, count)

    def read(self) -> bytes:
        """Return the file from the source, unless it has changed since its proposals were made."""
        self._require_ok()
        try:
            return self.checked(self._origin.read(self.entry.key, self.entry.span))
        except OSError as error:
            advice = "if the images have moved, give their new root: --images, or root= in Python"
            cause = f"{files.describe(error)}; {advice}"
            raise files.refusal(self._origin.url(self.entry.key), cause) from None

    def checked(self, data: bytes) -> bytes:
        """Return `data`, if it is the file that the proposals were made from."""
        if image_checksum(data) != self.record.checksum:
            raise RegionmillError(
                f"{self.entry.key} in {files.redact(self._origin.root)}: has changed since its "
                "proposals were made; `regionmill run --update` searches it again"
            )
        return data

    def _require_ok(self) -> None:
        if not self.record.ok:
            cause = self.record.cause or "not done yet; repeat `regionmill run` to finish the store"
            raise NoProposals(f"{self.entry.key} in {files.redact(self._shards.url)}: {cause}")


def record_of(result: Row) -> Record:
    info = result.info
    size, checksum = (info.height, info.width), (info.image_bytes, info.image_crc32c)
    return Record(Status(info.status), result.cause, size, info.exif, info.proposals, checksum)
