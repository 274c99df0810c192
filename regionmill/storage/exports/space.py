"""Say how large an output will be, and refuse a disk that cannot hold it."""

import shutil
from pathlib import Path

from tqdm import tqdm

from regionmill.errors import RegionmillError
from regionmill.storage import files


def require(url: str, size: int) -> str:
    """Return a line that gives the estimated size, or raise if the disk has less room than that."""
    line = f"{files.redact(url)}: about {_readable(size)} to write"
    if not files.is_local(url):
        return line
    path = Path(url).absolute()
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    free = shutil.disk_usage(nearest).free
    if free < size:
        raise RegionmillError(
            f"{line}, but its disk has {_readable(free)} free: choose another, or a lower --top-k"
        )
    return f"{line} ({_readable(free)} free)"


def _readable(size: int) -> str:
    return str(tqdm.format_sizeof(size, "B"))
