"""Change a store's list of images and its metadata in one step, without a lock.

Those are a dozen files. So a writer first packs them all into `revisions/N.zip`, which only the
first writer of revision N can create, and that decides the change. Then it unpacks the winner's
zip over the store, the root metadata last. Every run begins by finishing what it finds half
unpacked. The latest zip stays, as a copy to repair the list from. Earlier ones are emptied but not
deleted, so that a slow writer cannot claim their numbers.
"""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Mapping

from regionmill.storage import files
from regionmill.storage.store.manifest import REVISIONS, ROOT_FILE, RUNS, DamagedStore, Manifest
from regionmill.storage.store.shards import checking
from regionmill.storage.threads import map_ahead

_INTACT = f"{RUNS}/{ROOT_FILE}"  # deleted to ask for a repair
_WRITTEN_LAST = (_INTACT, ROOT_FILE)
_MEMBER = re.compile(r"(\w+/)?(zarr\.json|c\.0\.0)")


def commit(url: str, revision: int, contents: Mapping[str, bytes]) -> bool:
    """Try to make `contents` the store's list and metadata. Return whether this writer won."""
    packed = _pack(contents)
    files.write(_zip_file(url, revision), packed, replace=False)
    won = files.read(_zip_file(url, revision)) == packed
    _unpack_from(url, revision)
    return won


def current_manifest(url: str) -> Manifest | None:
    """Return the store's manifest after finishing any change, or None if the place is free.

    Raises `RegionmillError` if the place holds something else.
    """
    if files.is_local(url) and files.is_file(url):  # as when a shell expands SOURCE to two files
        raise files.refusal(url, "is a file, and a store is a folder; put a pattern in quotes")
    manifest = Manifest.read(url)
    if manifest is None:
        others = [name for name in files.names(url) if not _is_of_a_first_commit(name)]
        if others and not latest(url):  # in this order, since another part may be making it now
            raise files.refusal(url, f"is not a store, and holds {others[0]!r}")
    newest = latest(url)
    unpacked = 0 if manifest is None else manifest.revision
    is_half_unpacked = newest > unpacked
    can_repair = newest > 0 and newest == unpacked
    if is_half_unpacked or (can_repair and needs_repair(url)):
        _unpack_from(url, newest)
        return Manifest.read(url)
    return manifest


def latest(url: str) -> int:
    """Return the number of the latest revision, or 0."""
    with files.refusing(url):
        names = files.names(files.join(url, REVISIONS)) if files.can_list(url) else []
    matches = (re.fullmatch(r"(\d+)\.zip", name) for name in names)
    return max((int(match[1]) for match in matches if match), default=0)


def ask_for_repair(url: str) -> None:
    """Make the next run write the list of images and the metadata again."""
    files.remove(files.join(url, _INTACT))


def needs_repair(url: str) -> bool:
    return not files.exists(files.join(url, _INTACT))


def verify_copy(url: str, revision: int) -> None:
    """Raise `DamagedStore` if the zip of the latest revision could not repair the list."""
    if latest(url) <= revision:
        with checking(_zip_file(url, revision)) as zip_file:
            _contents(zip_file, files.read(zip_file))


def rewrite_copy(url: str, revision: int, contents: Mapping[str, bytes]) -> None:
    """Replace a damaged zip."""
    files.write(_zip_file(url, revision), _pack(contents))


def _is_of_a_first_commit(name: str) -> bool:
    return name == REVISIONS or files.is_partial(name)


def _pack(contents: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in contents.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # without a date, so equal bytes
    return packed.getvalue()


def _contents(zip_file: str, data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            others = [name for name in archive.namelist() if _MEMBER.fullmatch(name)]
            return {name: archive.read(name) for name in (*others, *_WRITTEN_LAST)}
    except Exception:  # damage surfaces as any of zipfile's errors
        raise DamagedStore(f"{files.redact(zip_file)}: is damaged") from None


def _unpack_from(url: str, revision: int) -> None:
    """Unpack a revision, and then any later one, whose files this writer may have overwritten."""
    while True:
        with checking(_zip_file(url, revision)) as zip_file:
            data = files.read(zip_file)
        if data:
            _write_files(url, _contents(zip_file, data))
        newest = latest(url)
        if newest <= revision:
            break
        revision = newest
    if files.exists(_zip_file(url, revision - 1)):
        files.write(_zip_file(url, revision - 1), b"")


def _write_files(url: str, contents: Mapping[str, bytes]) -> None:
    def write(name: str) -> None:
        files.write(files.join(url, name), contents[name])

    list(map_ahead(write, [name for name in contents if name not in _WRITTEN_LAST], threads=8))
    for name in _WRITTEN_LAST:
        write(name)


def _zip_file(url: str, revision: int) -> str:
    return files.join(url, REVISIONS, f"{revision}.zip")
