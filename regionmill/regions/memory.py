"""Refuse an array that cannot fit. Linux would grant it, and kill the process that fills it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from regionmill.errors import RegionmillError

_ALWAYS_FITS = 256 << 20  # bytes; for less, asking the system would cost more than it saves
_USABLE_SHARE = 0.8  # of the free memory
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupVersion(NamedTuple):
    """Where one version of Linux's control groups keeps a group's memory figures."""

    controller: str  # in /proc/self/cgroup, and as a folder under the root
    limit_file: str
    used_field: str  # of memory.stat. It leaves out the file cache, which gives way when needed


_CGROUP_VERSIONS = (
    _CgroupVersion("", "memory.max", "anon"),
    _CgroupVersion("memory", "memory.limit_in_bytes", "total_rss"),
)


def require(size: int, what: str, way_out: str) -> None:
    """Raise unless `size` bytes fit in memory. The message says that `what` take them."""
    if size <= _ALWAYS_FITS:
        return
    free = free_bytes()
    if size > _USABLE_SHARE * free:
        raise RegionmillError(
            f"{what} take {size / 2**30:.1f} GiB, too much for the {free / 2**30:.1f} GiB of "
            f"memory that is free. {way_out}"
        )


def free_bytes() -> int:
    """Return the machine's free memory, or less if a container or a batch job has a limit."""
    import psutil

    rooms = [psutil.virtual_memory().available]
    for version in _CGROUP_VERSIONS:
        for folder in _cgroup_folders(version.controller):
            with suppress(OSError, ValueError, KeyError):  # no such group, or its limit is "max"
                rooms.append(_room_in(folder, version))
    return max(int(min(rooms)), 0)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield this process's group and all above it, since the limit of each one applies."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield _CGROUP_ROOT / controller / folder


def _room_in(folder: Path, version: _CgroupVersion) -> int:
    limit = int((folder / version.limit_file).read_text())
    stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    return limit - int(stats[version.used_field])
