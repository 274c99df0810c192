"""One file from the pieces that many processes make, with none of it held in memory.

Each shard's pieces go to a scratch file per section, and those are copied out in order.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from regionmill.storage import files
from regionmill.storage.exports import index

_SCRATCH = ".sections"


@contextmanager
def scratch_for(out: str) -> Iterator[str]:
    """A scratch folder, on the output's own disk if that is local."""
    folder, name = os.path.split(out)
    if files.is_local(out):
        os.makedirs(folder, exist_ok=True)
        _remove_leftovers(folder, name)
    parent = folder if files.is_local(out) else None
    prefix = f".{name[:48]}."
    with tempfile.TemporaryDirectory(_SCRATCH, prefix, parent, ignore_cleanup_errors=True) as path:
        yield path


def _remove_leftovers(folder: str, name: str) -> None:
    """What a killed export to this name left may be very large."""
    for left in files.names(folder):
        if left.rsplit(".", 2)[0] in (f".{name}", f".{name}.{index.NAME}"):
            if left.endswith(_SCRATCH):
                shutil.rmtree(Path(folder, left))
            elif files.is_partial(left):
                Path(folder, left).unlink()


def spool(
    scratch: str, shard: int, images: Iterable[Sequence[bytes]], sections: int, separator: bytes
) -> None:
    """Write a shard's pieces, each with the separator before it."""
    with ExitStack() as stack:
        parts = [stack.enter_context(_part(scratch, shard, s).open("wb")) for s in range(sections)]
        for pieces in images:
            for part, piece in zip(parts, pieces, strict=True):
                if piece:
                    part.writelines((separator, piece))


def join(
    file: IO[bytes], scratch: str, shards: Iterable[int], joints: Sequence[bytes], separator: bytes
) -> None:
    """Write the whole file. `shards` yields each shard once it is spooled."""
    for section, joint in enumerate(joints[:-1]):
        file.write(joint)
        skip, seen = len(separator), []
        for shard in shards:
            path = _part(scratch, shard, section)
            with path.open("rb") as part:
                skip -= len(part.read(skip))
                shutil.copyfileobj(part, file, 1 << 20)
            path.unlink()
            seen.append(shard)
        shards = seen
    file.write(joints[-1])


def _part(scratch: str, shard: int, section: int) -> Path:
    return Path(scratch, f"{shard}.{section}")
