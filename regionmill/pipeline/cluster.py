"""Where work is done: on this machine's cores, or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from regionmill.errors import RegionmillError

if TYPE_CHECKING:  # Dask takes half a second to import, which a small local job does without
    from distributed import Client

# One process can read and write for this many children.
MAX_CHILDREN = 8


@dataclass(frozen=True)
class Cluster:
    """The keywords `workers`, `scheduler` and `client`, of which a user gives at most one.

    Parameters
    ----------
    workers : int, optional
        How many of this machine's cores to use. By default, every usable one.
    scheduler : str, optional
        The address of a Dask scheduler.
    client : distributed.Client, optional
        A client of the user's, which is left open.
    """

    workers: int | None = None
    scheduler: str | None = None
    client: Client | None = None

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.workers, self.scheduler, self.client)) > 1:
            raise RegionmillError("give only one of workers, scheduler and client")
        if self.workers is not None and self.workers < 1:
            raise RegionmillError(f"workers must be at least 1, not {self.workers}")

    @property
    def is_local(self) -> bool:
        """Whether the work stays on this machine."""
        return self.scheduler is None and self.client is None

    @property
    def cores(self) -> int:
        """How many local workers there may be."""
        return self.workers or usable_cores()

    @contextmanager
    def connected(self) -> Iterator[Cluster]:
        """Give this cluster with a client in place of a scheduler's address, inside the block."""
        if self.scheduler is None:
            yield self
            return
        from regionmill.pipeline.dask_clients import connect

        with connect(self.scheduler) as client:
            yield Cluster(client=client)


def usable_cores() -> int:
    """Return the cores that affinity and cgroups leave us."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)
