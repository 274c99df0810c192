"""`regionmill.ProposalStream`: samples from whole shards, for object stores and archives."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice, starmap
from typing import Any, Unpack

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.keywords import with_keywords
from regionmill.loader.ranks import Place, SharedEpoch, place_from_launcher, place_in_group
from regionmill.loader.samples import Loader, Transforms, Views
from regionmill.regions.filters import FilterKeywords, Filters
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.store.image import Image
from regionmill.storage.store.reader import Store
from regionmill.storage.store.selection import open_at, read_files
from regionmill.storage.threads import map_ahead

try:
    from torch.utils.data import IterableDataset, get_worker_info
except ImportError:
    IterableDataset, get_worker_info = object, lambda: None

Loaded = tuple[Image, bytes]  # an image with its file

SHUFFLED_BYTES = 128 << 20
_PROPOSAL_BYTES = 50_000  # about what an image's compressed proposals add to its file


class ProposalStream(Loader, IterableDataset):
    """The samples of `ProposalDataset`, read a whole shard at a time and shared out among ranks.

    Parameters
    ----------
    store, top_k, masks, transform, view, aligned, partition, root, partial, **filters
        As for `ProposalDataset`.
    seed : int
        With the epoch, it decides the order. Give every rank the same.
    shuffle : bool
        False keeps the store's order.
    mix : int
        How many shards a worker shuffles together. It holds the proposals of twice that many.
    batch_size : int
        The DataLoader's. With it each worker gets whole batches, and `len(loader)` is exact.
    rank, world_size : int, optional
        By default from `torch.distributed`, or else from RANK and WORLD_SIZE. They are looked up
        when an epoch starts, so the stream may be made before the process group.

    Raises
    ------
    RegionmillError
        As `ProposalDataset` does, and if the rank is unknown or there are more ranks than images.

    Examples
    --------
    >>> stream = ProposalStream("s3://bucket/out.zarr", top_k=30, view=Resize(224), batch_size=32)
    >>> loader = DataLoader(stream, 32, num_workers=8, collate_fn=regionmill.collate)
    >>> stream.set_epoch(0)
    """

    @with_keywords(Filters)
    def __init__(
        self,
        store: Store | Location,
        top_k: int | None = None,
        masks: bool = False,
        transform: Transforms = None,
        *,
        view: Views = None,
        aligned: bool = False,
        partition: int | None = None,
        root: Location | None = None,
        partial: bool = False,
        seed: int = 0,
        shuffle: bool = True,
        mix: int = 8,
        batch_size: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        **filters: Unpack[FilterKeywords],
    ) -> None:
        if min(mix, batch_size) < 1:
            raise RegionmillError(f"mix and batch_size must be at least 1, not {mix}, {batch_size}")
        store = open_at(store, root)
        super().__init__(
            store,
            store.statuses(),
            top_k=top_k,
            masks=masks,
            transform=transform,
            view=view,
            aligned=aligned,
            partition=partition,
            partial=partial,
            filters=filters,
        )
        self.seed, self.shuffle, self.mix, self.batch_size = seed, shuffle, mix, batch_size
        self._given_place = Place(rank, world_size)
        self._parents_place = Place()
        self._epoch = SharedEpoch()
        if world_size is not None:
            self._check_place()

    @property
    def rank(self) -> int:
        """This process's rank, as far as it is known now."""
        return self._place().rank or 0

    @property
    def world_size(self) -> int:
        """The number of ranks, as far as it is known now."""
        size = self._place().world_size
        return 1 if size is None else size

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, as with `DistributedSampler`."""
        self._epoch.set(epoch)

    def __len__(self) -> int:
        """Samples an epoch on each rank. The few left over differ from epoch to epoch."""
        return len(self.positions) // self.world_size

    def __iter__(self) -> Iterator[Any]:
        if self.world_size > 1 and self._place().rank is None:
            raise RegionmillError(
                f"there are {self.world_size} ranks, but this one's is unknown: call "
                "`init_process_group` before the first epoch, or give the stream its `rank`"
            )
        self._check_place()
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        epoch = self._epoch.get()

        rng = np.random.default_rng([self.seed, epoch, self.rank, worker])
        loaded = self._load(self._share(epoch, worker, workers), rng)
        if self.shuffle and self.store.origin.packed:
            loaded = _shuffled(loaded, rng)
        return starmap(self._sample, loaded)

    def __getstate__(self) -> dict[str, object]:
        # A loader worker that is spawned has no process group, so it is told its parent's place.
        return vars(self) | {"_parents_place": place_in_group().filled_from(self._parents_place)}

    def _place(self) -> Place:
        place = self._given_place.filled_from(place_in_group())
        return place.filled_from(self._parents_place).filled_from(place_from_launcher())

    def _check_place(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise RegionmillError(f"there is no rank {self.rank} among {self.world_size}")
        if not len(self):
            cause = f"has {len(self.positions)} finished images for {self.world_size} ranks"
            raise files.refusal(self.store.url, cause)

    def _share(self, epoch: int, worker: int, workers: int) -> np.ndarray:
        """Return a worker's positions: whole batches from its rank's stretch of the shards."""
        shards = self._by_shard(self.positions)
        if self.shuffle:
            order = np.random.default_rng([self.seed, epoch]).permutation(len(shards))
            shards = [shards[index] for index in order]
        count = len(self)
        own = np.concatenate(shards)[self.rank * count : (self.rank + 1) * count]
        batches = math.ceil(count / self.batch_size)
        first_batch = batches * worker // workers
        end_batch = batches * (worker + 1) // workers
        return own[first_batch * self.batch_size : end_batch * self.batch_size]

    def _by_shard(self, positions: np.ndarray) -> list[np.ndarray]:
        """Split the positions wherever their shard changes."""
        starts = np.flatnonzero(np.diff(self.store.shard_of(positions), prepend=-1))
        return np.split(positions, starts)[1:]  # the part before the first start is empty

    def _load(self, positions: np.ndarray, rng: np.random.Generator) -> Iterator[Loaded]:
        """Yield the images at `positions` with their files, `mix` shards at a time."""
        shards = map_ahead(self._images, self._by_shard(positions), self.mix)
        while images := list(chain.from_iterable(islice(shards, self.mix))):
            if self.shuffle:
                images = self._in_random_stretches(images, rng)
            yield from zip(images, read_files(self.store, images), strict=True)

    def _images(self, positions: np.ndarray) -> list[Image]:
        """Read the images at some positions of one shard."""
        shard = int(self.store.shard_of(positions[:1])[0])
        whole = self.store.shard(shard, masks=self._needs_masks)
        first = self.store.positions(shard).start
        return [whole[position - first] for position in positions.tolist()]

    def _in_random_stretches(self, images: list[Image], rng: np.random.Generator) -> list[Image]:
        """Shuffle, but keep together the neighbours in an archive that one request reads."""
        keys = [image.entry.key for image in images]
        spans = [image.entry.span for image in images]
        stretches = self.store.origin.stretches(keys, spans)
        shuffled = []
        for index in rng.permutation(len(stretches)):
            shuffled += [images[row] for row in stretches[index]]
        return shuffled


def _shuffled(loaded: Iterable[Loaded], rng: np.random.Generator) -> Iterator[Loaded]:
    """Separate an archive's neighbours, by drawing at random from a buffer."""
    buffer: list[Loaded] = []
    held = 0
    for image, data in loaded:
        buffer.append((image, data))
        held += len(data) + _PROPOSAL_BYTES
        while held > SHUFFLED_BYTES:
            image, data = buffer.pop(rng.integers(len(buffer)))
            held -= len(data) + _PROPOSAL_BYTES
            yield image, data
    yield from (buffer[index] for index in rng.permutation(len(buffer)))
