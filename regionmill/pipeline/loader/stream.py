"""`regionmill.ProposalStream`: samples from whole shards, for object stores and tar archives."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import groupby
from typing import Any

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.pipeline.loader.samples import Samples
from regionmill.storage import files, paths
from regionmill.storage.store.reader import Image

try:
    import torch
    from torch.utils.data import IterableDataset
except ImportError:
    torch, IterableDataset = None, object

_READERS = 16
_WORTH_READING = 1 << 20  # bytes between two members of a tar; a second request costs more

Loaded = tuple[Image, bytes]


class ProposalStream(Samples, IterableDataset):
    """The samples of `ProposalDataset`, whose arguments it takes, read a whole shard at a time.

    seed: with the epoch, it decides the order. Give every rank the same.
    shuffle: False keeps the store's order.
    mix: how many shards a worker shuffles together. It holds twice that many in memory.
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
            raise paths.refusal(self.store.url, cause)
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
        shards = self._by_shard(self._share(epoch, worker, workers))
        groups = [shards[start : start + self.mix] for start in range(0, len(shards), self.mix)]
        rng = np.random.default_rng([self.seed, epoch, self.rank, worker])
        with ThreadPoolExecutor(_READERS) as readers, ThreadPoolExecutor(self.mix) as loaders:

            def start_loading(group: Sequence[np.ndarray]) -> Iterator[list[Loaded]]:
                return loaders.map(lambda positions: self._load(positions, readers), group)

            coming = start_loading(groups[0] if groups else [])
            for following in [*groups[1:], []]:
                loaded = [pair for shard in coming for pair in shard]
                coming = start_loading(following)
                order = rng.permutation(len(loaded)) if self.shuffle else range(len(loaded))
                for index in order:
                    yield self.sample(*loaded[index])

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

    def _load(self, positions: np.ndarray, readers: Executor) -> list[Loaded]:
        shard, first = divmod(int(positions[0]), self.store.shard_size)
        everything = self.store.shard(shard)
        wanted = [everything[row] for row in (positions - positions[0] + first).tolist()]
        if self.store.origin.kind != "tar":
            return list(zip(wanted, readers.map(Image.read, wanted), strict=True))
        stretches = readers.map(self._read_members, self._neighbours(wanted))
        return [pair for stretch in stretches for pair in stretch]

    def _neighbours(self, images: Sequence[Image]) -> Iterator[list[Image]]:
        """Runs of images that lie close together in one tar."""
        for _, members in groupby(images, lambda image: self.store.origin.url(image.entry.key)):
            run: list[Image] = []
            for image in members:
                if run and not 0 <= _span(image)[0] - _span(run[-1])[1] <= _WORTH_READING:
                    yield run
                    run = []
                run.append(image)
            yield run

    def _read_members(self, run: Sequence[Image]) -> list[Loaded]:
        url, first = self.store.origin.url(run[0].entry.key), _span(run[0])[0]
        with paths.refusing(url):
            data = files.read(url, first, _span(run[-1])[1])
        return [
            (image, image.checked(data[start - first : stop - first]))
            for image, (start, stop) in zip(run, map(_span, run), strict=True)
        ]


def _span(image: Image) -> tuple[int, int]:
    assert image.entry.span is not None
    offset, length = image.entry.span
    return offset, offset + length


def _place_in_job() -> tuple[int, int]:
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
