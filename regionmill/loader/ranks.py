"""Which of a distributed job's processes this is, and which epoch it is in."""

import os
import sys
from typing import Any, NamedTuple


class Place(NamedTuple):
    """A process's rank among `world_size`. None is unknown."""

    rank: int | None = None
    world_size: int | None = None

    def filled_from(self, other: "Place") -> "Place":
        """Return this place, with what it does not know taken from `other`."""
        rank = other.rank if self.rank is None else self.rank
        world_size = other.world_size if self.world_size is None else self.world_size
        return Place(rank, world_size)


def place_in_group() -> Place:
    """This process's place in PyTorch's process group, once that has been made."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_rank(), distributed.get_world_size())
    return Place()


def place_from_launcher() -> Place:
    """The place that `torchrun` and other launchers put in the environment."""
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    return Place(int(rank) if rank else None, int(world_size) if world_size else None)


class SharedEpoch:
    """The epoch of one rank, which reaches that rank's persistent loader workers too."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._cell = _shared_cell()

    def get(self) -> int:
        return int(self._cell[0])

    def set(self, epoch: int) -> None:
        # Ranks that were started from one process have inherited one cell, and each needs its own.
        if self._owner != os.getpid():
            self._owner, self._cell = os.getpid(), _shared_cell()
        self._cell[0] = epoch


def _shared_cell() -> Any:
    torch = sys.modules.get("torch")
    return torch.zeros(1, dtype=torch.int64).share_memory_() if torch else [0]
