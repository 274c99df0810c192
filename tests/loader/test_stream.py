import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from regionmill import (
    ProposalDataset,
    ProposalStream,
    RegionmillError,
    collate,
)
from regionmill.loader import stream as streaming
from regionmill.storage import files
from regionmill.storage.sources import open_source
from tests.loader.pictures import COUNT
from tests.stores import store_from


def positions(stream, epoch=0):
    stream.set_epoch(epoch)
    return [sample["position"] for sample in stream]


def test_the_stream_shuffles_by_seed_and_epoch(store):
    stream = ProposalStream(store, mix=2)
    orders = [positions(stream, 0), positions(stream, 1), positions(ProposalStream(store, seed=1))]
    assert all(sorted(order) == list(range(COUNT)) for order in orders)
    assert len({tuple(order) for order in orders}) == 3
    assert positions(stream, 0) == orders[0]
    assert positions(ProposalStream(store, shuffle=False)) == list(range(COUNT))


def test_the_stream_takes_its_rank_from_the_launcher(store, monkeypatch):
    expected = positions(ProposalStream(store, rank=2, world_size=4))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert positions(ProposalStream(store)) == expected
    with pytest.raises(RegionmillError, match="no rank 2 among 2"):
        ProposalStream(store, world_size=2)
    monkeypatch.delenv("RANK")  # as under Lightning, before the process group is made
    with pytest.raises(RegionmillError, match="4 ranks, but this one's is unknown"):
        iter(ProposalStream(store))


RANKS = """
import json, sys, torch, regionmill
from torch import distributed, multiprocessing

def train(rank, stream, folder):
    distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    stream.set_epoch(rank)  # each rank's epoch is its own
    distributed.barrier()
    own_epoch = [sample["position"] for sample in stream]
    stream.set_epoch(0)
    seen = {"own epoch": own_epoch, "here": [sample["position"] for sample in stream]}
    for start in ("fork", "spawn"):
        options = {"num_workers": 1, "multiprocessing_context": start}
        loader = torch.utils.data.DataLoader(stream, None, **options)
        seen[start] = [sample["position"] for sample in loader]
        assert len(loader) == len(seen[start])
    with open(f"{folder}/{rank}.json", "w") as file:
        json.dump(seen, file)
    distributed.barrier()
    distributed.destroy_process_group()

if __name__ == "__main__":
    store, folder = sys.argv[1:]
    multiprocessing.spawn(train, (regionmill.ProposalStream(store, 1), folder), nprocs=2)
"""


def test_a_stream_made_before_the_process_group_is_shared_out(store, torch, tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, tmp_path / "ranks.py", store.url, tmp_path]
    subprocess.run(command, env=loopback, check=True, timeout=600)
    for rank in range(2):
        seen = json.loads((tmp_path / f"{rank}.json").read_text())
        given = ProposalStream(store, rank=rank, world_size=2)
        assert seen["here"] == seen["fork"] == seen["spawn"] == positions(given)
        assert seen["own epoch"] == positions(given, epoch=rank)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(("ranks", "workers", "batch_size"), [(2, 2, 4), (3, 3, 1), (5, 3, 3)])
def test_every_rank_has_as_many_batches_of_its_own(store, torch, ranks, workers, batch_size):
    seen = []
    for rank in range(ranks):
        stream = ProposalStream(store, 1, rank=rank, world_size=ranks, batch_size=batch_size)
        options = {"collate_fn": collate, "num_workers": workers, "multiprocessing_context": "fork"}
        loader = torch.utils.data.DataLoader(stream, batch_size, **options)
        batches = [batch["position"].tolist() for batch in loader]
        assert len(batches) == len(loader) == -(-(COUNT // ranks) // batch_size)
        seen += [position for batch in batches for position in batch]
    assert len(seen) == len(set(seen)) == COUNT - COUNT % ranks


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_epoch_reaches_persistent_workers(store, torch, start):
    stream = ProposalStream(store, 1)
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
    loader = torch.utils.data.DataLoader(stream, None, **options)
    for epoch in (0, 7):
        expected = positions(stream, epoch)
        assert [sample["position"] for sample in loader] == expected


def test_the_stream_reads_a_stretch_of_a_tar_at_once(store, tmp_path, monkeypatch):
    for name in ("cat", "dog", "owl"):
        with tarfile.open(tmp_path / f"{name}.tar", "w") as tar:
            for path in sorted(Path(store.origin.root, name).iterdir()):
                tar.add(path, path.name)
    packed = store_from(tmp_path / "s.zarr", open_source(f"{tmp_path}/*.tar"), shard_size=12)
    expected, reads, read = list(ProposalDataset(store, masks=True)), [], files.read
    monkeypatch.setattr(files, "read", lambda url, *span: reads.append(url) or read(url, *span))
    monkeypatch.setattr(streaming, "SHUFFLED_BYTES", 200_000)
    samples = list(ProposalStream(packed, masks=True))
    assert sum(url.endswith(".tar") for url in reads) == 3
    assert sorted(sample["position"] for sample in samples) == list(range(COUNT))
    monkeypatch.setattr("regionmill.storage.sources.origin.STRETCH_BYTES", 5000)
    assert positions(ProposalStream(packed, shuffle=False)) == list(range(COUNT))
    assert 3 + 3 < sum(url.endswith(".tar") for url in reads) < 3 + COUNT
    for sample in [*samples, ProposalDataset(packed, masks=True)[9]]:
        for name in ("image", "masks", "class_index"):
            assert np.array_equal(sample[name], expected[sample["position"]][name])
