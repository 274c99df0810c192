"""One file from the pieces that many workers make, with little of it held in memory.

A file has one or more sections, such as a data set's annotations and its images, and every image
adds a piece to each. A worker gathers its pieces into a part for each section.
"""

import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from regionmill.storage import files
from regionmill.storage.exports import index

Part = Path | bytes  # a scratch file, or from a worker on another machine the bytes themselves

_SCRATCH = ".sections"


@contextmanager
def scratch_for(out: str) -> Iterator[str]:
    """A scratch folder, on the output's own disk if that is local."""
    folder, name = os.path.split(out)
    parent = None
    if files.is_local(out):
        parent = folder
        os.makedirs(folder, exist_ok=True)
        _remove_leftovers(folder, name)
    prefix = f".{name[:48]}."
    with tempfile.TemporaryDirectory(_SCRATCH, prefix, parent, ignore_cleanup_errors=True) as path:
        yield path


def _remove_leftovers(folder: str, name: str) -> None:
    """Delete the scratch files of a killed export to this name, which may be very large."""
    for left in files.names(folder):
        if left.rsplit(".", 2)[0] in (f".{name}", f".{name}.{index.NAME}"):
            if left.endswith(_SCRATCH):
                shutil.rmtree(Path(folder, left))
            elif files.is_partial(left):
                Path(folder, left).unlink()


def gather(
    encoded: Iterable[Sequence[bytes]], sections: int, separator: bytes, scratch: str | None
) -> list[Part]:
    """Return a part for each section, in which each piece has the separator before it."""
    with ExitStack() as stack:
        parts: list[Any] = [stack.enter_context(_new_part(scratch)) for _ in range(sections)]
        for pieces in encoded:
            for part, piece in zip(parts, pieces, strict=True):
                if piece:
                    part.writelines((separator, piece))
        return [part.getvalue() if scratch is None else Path(part.name) for part in parts]


def _new_part(scratch: str | None) -> IO[bytes]:
    if scratch is None:
        return io.BytesIO()
    return tempfile.NamedTemporaryFile(dir=scratch, delete=False)


@contextmanager
def opened(part: Part) -> Iterator[IO[bytes]]:
    """Read a part once: its scratch file is deleted afterwards."""
    if isinstance(part, bytes):
        yield io.BytesIO(part)
        return
    with part.open("rb") as file:
        yield file
    part.unlink()


def join(
    file: IO[bytes],
    parts: Iterable[Sequence[Part]],
    joints: Sequence[bytes],
    separator: bytes,
    scratch: str | None,
) -> None:
    """Write the whole file from each worker's parts, with `joints` around the sections."""
    first_joint, *inner_joints, last_joint = joints
    with ExitStack() as stack:
        # The first section goes straight to the file, and the others wait for their turn.
        waiting = [stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in inner_joints]
        targets = [file, *waiting]
        to_skip = [len(separator)] * len(targets)  # a section's first piece has no separator
        file.write(first_joint)
        for parts_of_shard in parts:
            for section, part in enumerate(parts_of_shard):
                with opened(part) as source:
                    to_skip[section] -= len(source.read(to_skip[section]))
                    shutil.copyfileobj(source, targets[section], 1 << 20)

        for joint, source in zip(inner_joints, waiting, strict=True):
            file.write(joint)
            source.seek(0)
            shutil.copyfileobj(source, file, 1 << 20)
        file.write(last_joint)
