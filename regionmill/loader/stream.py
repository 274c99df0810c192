"""`regionmill.ProposalStream`: samples from whole shards, for object stores and tar archives."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, starmap
from typing import Any

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.loader import prefetch
from regionmill.loader.samples import Samples
from regionmill.storage import files
from regionmill.storage.store.reader import Image

try:
    import torch
    from torch.utils.data import IterableDataset
except ImportError:
    torch, IterableDataset = None, object

_REQUESTS = 16  # for images, under way at once in each worker


class ProposalStream(Samples, IterableDataset):
    """The samples of `ProposalDataset`, whose arguments it takes, read a whole shard at a time.

    seed: with the epoch, it decides the order. Give every rank the same.
    shuffle: False keeps the store's order.
    mix: how many shards a worker shuffles together. It holds the proposals of twice that many.
    batch_size: the DataLoader's. With it each worker gets whole batches, and `len` is exact.
    rank, world_size: by default from `torch.distributed`, or from RANK and WORLD_SIZE.
    """

    def __init__(
        self,
        *args: Any,
        seed: int = 0,
        shuffle: bool = True,
        mix: int = 8,
        batch_size: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self.seed, self.shuffle, self.mix, self.batch_size = seed, shuffle, mix, batch_size
        found_rank, found_size = _place_in_job()
        self.rank = found_rank if rank is None else rank
        self.world_size = found_size if world_size is None else world_size
        if not 0 <= self.rank < self.world_size:
            raise RegionmillError(f"there is no rank {self.rank} among {self.world_size}")
        if min(mix, batch_size) < 1:
            raise RegionmillError(f"mix and batch_size must be at least 1, not {mix}, {batch_size}")
        if not len(self):
            cause = f"has {len(self.positions)} finished images for {self.world_size} ranks"
            raise files.refusal(self.store.url, cause)
        # Shared, so that `set_epoch` reaches persistent workers.
        self._epoch = torch.zeros(1, dtype=torch.int64).share_memory_() if torch else [0]

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, as with `DistributedSampler`."""
        self._epoch[0] = epoch

    def __len__(self) -> int:
        """Samples an epoch on each rank. The few left over differ from epoch to epoch."""
        return len(self.positions) // self.world_size

    def __iter__(self) -> Iterator[Any]:
        info = torch.utils.data.get_worker_info() if torch else None
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        return self._samples(int(self._epoch[0]), worker, workers)

    def _samples(self, epoch: int, worker: int, workers: int) -> Iterator[Any]:
        rng = np.random.default_rng([self.seed, epoch, self.rank, worker])
        stretches = self._stretches(self._share(epoch, worker, workers), rng)
        read = partial(prefetch.read_stretch, self.store.origin)
        loaded: Iterator[prefetch.Loaded] = chain.from_iterable(
            prefetch.ahead(read, stretches, _REQUESTS)
        )
        if self.shuffle and self.store.origin.kind == "tar":
            loaded = prefetch.shuffled(loaded, rng)
        return starmap(self.sample, loaded)

    def _stretches(self, positions: np.ndarray, rng: np.random.Generator) -> Iterator[list[Image]]:
        """What to read, in order: `mix` shards at a time, shuffled together."""
        shards = prefetch.ahead(self._images, self._by_shard(positions), self.mix)
        while images := list(chain.from_iterable(islice(shards, self.mix))):
            found = prefetch.stretches(self.store.origin, images)
            order = rng.permutation(len(found)) if self.shuffle else range(len(found))
            yield from (found[index] for index in order)

    def _share(self, epoch: int, worker: int, workers: int) -> np.ndarray:
        """A worker's positions: a stretch of the shuffled shards, as long on every rank."""
        shards = self._by_shard(self.positions)
        if self.shuffle:
            order = np.random.default_rng([self.seed, epoch]).permutation(len(shards))
            shards = [shards[index] for index in order]
        own = np.concatenate(shards)[self.rank * len(self) :][: len(self)]
        batches = -(-len(own) // self.batch_size)
        start, stop = (batches * w // workers * self.batch_size for w in (worker, worker + 1))
        return own[start:stop]

    def _by_shard(self, positions: np.ndarray) -> list[np.ndarray]:
        starts = np.flatnonzero(np.diff(positions // self.store.shard_size, prepend=-1))
        return np.split(positions, starts)[1:]

    def _images(self, positions: np.ndarray) -> list[Image]:
        whole = self.store.shard(int(positions[0]) // self.store.shard_size)
        return [whole[row] for row in (positions % self.store.shard_size).tolist()]


def _place_in_job() -> tuple[int, int]:
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
