import json
import operator
import os
import pickle
import random
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from regionmill import (
    CenterCrop,
    ProposalDataset,
    ProposalStream,
    RandomResizedCrop,
    RegionmillError,
    Resize,
    Window,
    collate,
)
from regionmill.loader import stream as streaming
from regionmill.loader.classes import class_folders
from regionmill.storage import files
from regionmill.storage.images import as_pixels
from regionmill.storage.sources import open_source
from tests.helpers import GridProposer
from tests.stores import store_from

ROOT = Path(__file__).parents[2]
COUNT = 23


def chequered(seed, size):
    """A picture whose 16 colours fill the cells that GridProposer proposes."""
    colours = np.random.default_rng(seed).permutation(16).reshape(4, 4) * 16
    rows, cols = (np.diff(np.arange(5) * side // 4) for side in size)
    red = colours.repeat(rows, 0).repeat(cols, 1)
    return np.dstack([red, 255 - red, np.full(size, seed)]).astype(np.uint8)


def write_tree(root):
    for index in range(COUNT):
        path = root / ["cat", "dog", "owl"][index // 8] / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(chequered(index, (80 + index, 120 - index))).save(path)
    return root


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loader")
    return store_from(folder / "s.zarr", open_source(write_tree(folder / "images")), shard_size=3)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_aligned(image, boxes, masks):
    """Each mask lies on one colour, give or take blur at its rim, and its box is tight."""
    assert len(boxes) == len(masks) > 0
    for box, mask in zip(boxes, masks, strict=True):
        rows, cols = np.nonzero(mask)
        x0, y0, x1, y1 = cols.min(), rows.min(), cols.max() + 1, rows.max() + 1
        assert box.tolist() == [x0, y0, x1, y1]
        inner = image[y0 + 2 : max(y1 - 2, 0), x0 + 2 : max(x1 - 2, 0), 0]
        assert len(np.unique(inner)) <= 1


def test_a_sample_is_the_image_with_its_proposals(store):
    dataset = ProposalDataset(store.url, top_k=5, masks=True)
    assert len(dataset) == COUNT and dataset.classes == ["cat", "dog", "owl"]
    sample, expected = dataset[9], store[9][:5]
    assert (sample["key"], sample["position"], sample["class_index"]) == ("dog/09.png", 9, 1)
    assert np.array_equal(sample["image"], chequered(9, (89, 111)))
    assert np.array_equal(sample["boxes"], expected.boxes)
    assert np.array_equal(sample["scores"], expected.scores)
    assert np.array_equal(sample["masks"], expected.masks())
    assert "masks" not in ProposalDataset(store)[-1]
    assert [sample["key"] for sample in pickle.loads(pickle.dumps(dataset))] == store.keys


def test_filters_are_those_of_propose(store):
    sample = ProposalDataset(store, top_k=3, min_side=21)[1]
    assert np.array_equal(sample["boxes"], store[1].filter(min_side=21)[:3].boxes)
    assert len(ProposalDataset(store, masks=True, min_side=99, view=Resize(8))[0]["masks"]) == 0
    with pytest.raises(RegionmillError, match="unknown filter 'min_size'"):
        ProposalDataset(store, min_size=3)


@pytest.mark.parametrize(
    "view",
    [Resize((50, 70), flip=1), CenterCrop(64), RandomResizedCrop(48, scale=(0.2, 1))],
    ids=["resize", "centre", "random"],
)
def test_views_keep_image_boxes_and_masks_aligned(store, view):
    random.seed(0)
    for sample in ProposalDataset(store, masks=True, view=view):
        assert sample["image"].shape[:2] == tuple(np.broadcast_to(view.size, 2))
        assert_aligned(sample["image"], sample["boxes"], sample["masks"])
        assert np.array_equal(sample["scores"], store[sample["key"]].scores[sample["ranks"]])
        assert sample["masks"].sum(axis=0).min() == 1


def test_a_window_equals_cropping_resizing_and_flipping_the_masks(store):
    window = Window((7, 3, 70, 48), (30, 21), flipped=True)
    sample = ProposalDataset(store, masks=True, view=lambda _size: window)[4]
    expected = np.array(
        [
            Image.fromarray(mask[3:48, 7:70]).resize((21, 30), Image.Resampling.NEAREST)
            for mask in store[4].masks()
        ]
    )[:, :, ::-1]
    assert sample["ranks"].tolist() == np.flatnonzero(expected.any(axis=(1, 2))).tolist()
    assert np.array_equal(sample["masks"], expected[sample["ranks"]])
    with pytest.raises(RegionmillError, match="not inside"):
        ProposalDataset(store, view=lambda _size: Window((0, 0, 999, 9), (8, 8)))[0]


@pytest.mark.parametrize("size", [(1, 1), (9, 3000), (3000, 9), (375, 500)])
def test_windows_stay_inside_any_image(size):
    random.seed(0)
    for view in [RandomResizedCrop(8)] * 200 + [CenterCrop((8, 20)), CenterCrop(8, share=1)]:
        x0, y0, x1, y1 = view(size).box
        assert 0 <= x0 < x1 <= size[1] and 0 <= y0 < y1 <= size[0]


def test_a_region_has_one_number_in_both_views(store):
    plain, flipped = ProposalDataset(store, partition=6, view=[None, Resize((82, 118), 1)])[2]
    assert np.array_equal(plain["partition"], store[2].partition(6))
    assert np.array_equal(flipped["partition"], plain["partition"][:, ::-1])


@pytest.mark.parametrize("orientation", ["stored", "upright"])
def test_a_turned_photo_is_in_its_proposals_frame(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "in").mkdir()
    Image.fromarray(chequered(0, (40, 64))).save(tmp_path / "in/x.png", exif=exif)
    proposer = GridProposer(orientation=orientation)
    store = store_from(tmp_path / "s.zarr", open_source(tmp_path / "in"), proposer)
    sample = ProposalDataset(store, masks=True)[0]
    assert sample["image"].shape[:2] == ((40, 64) if orientation == "stored" else (64, 40))
    assert_aligned(sample["image"], sample["boxes"], sample["masks"])


@pytest.mark.parametrize("turn", [1, 7])
def test_a_large_jpeg_is_decoded_small_and_stays_aligned(tmp_path, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    (tmp_path / "in").mkdir()
    Image.fromarray(chequered(0, (803, 1203))).save(tmp_path / "in/x.jpg", exif=exif, quality=95)
    store = store_from(tmp_path / "s.zarr", open_source(tmp_path / "in"))
    window = Window((100, 50, 803, 803), (40, 40), flipped=True)
    alone = ProposalDataset(store, view=lambda _size: window)[0]
    _, from_full_size = ProposalDataset(store, view=[None, lambda _size: window])[0]
    assert 0 < np.abs(alone["image"].astype(int) - from_full_size["image"]).mean() < 3


def test_awkward_files_give_the_pixels_that_the_run_saw(tmp_path, shared_data):
    store = store_from(tmp_path / "s.zarr", open_source(shared_data / "awkward"))
    for sample in ProposalDataset(store):
        assert np.array_equal(sample["image"], as_pixels(shared_data / "awkward" / sample["key"]))


@pytest.mark.parametrize(
    ("keys", "classes", "indices"),
    [
        (["b/1", "a/x/2", "a/y/3", "4"], ["a", "b"], [1, 0, 0, -1]),
        (["/data/train/b/1", "/data/train/a/2"], ["a", "b"], [1, 0]),
        (["all.tar/n2.tar/1", "all.tar/n1.tar/2"], ["n1", "n2"], [1, 0]),
        (["b.zip/1", "a.ZIP/2"], ["a", "b"], [1, 0]),
        (["cat/1", "cat/2"], ["cat"], [0, 0]),
        (["1", "2"], [], [-1, -1]),
    ],
)
def test_class_folders(keys, classes, indices):
    found, numbers = class_folders(keys)
    assert (found, numbers.tolist()) == (classes, indices)


@pytest.mark.parametrize("loader", [ProposalDataset, ProposalStream])
def test_failed_unfinished_moved_and_changed_images(tmp_path, loader):
    root = write_tree(tmp_path / "images")
    (root / "cat/00.png").write_bytes(b"")
    store = store_from(tmp_path / "s.zarr", open_source(root), skip=[2])
    with pytest.raises(RegionmillError, match=r"4 of 23 images are not done.*partial=True"):
        loader(store)

    def keys(**options):
        with pytest.warns(UserWarning, match="1 failed and 4 are not done"):
            return sorted(sample["key"] for sample in loader(store, partial=True, **options))

    assert keys() == store.keys[1:8] + store.keys[12:]
    moved = shutil.move(root, tmp_path / "moved")
    with pytest.raises(RegionmillError, match="give their new root"):
        keys()
    assert len(keys(root=moved)) == 18
    shutil.copy(tmp_path / "moved/cat/02.png", tmp_path / "moved/cat/01.png")
    with pytest.raises(RegionmillError, match=r"cat/01\.png.*has changed"):
        keys(root=moved)


def test_it_needs_no_pytorch_dask_or_onnx_runtime(store):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "dask", "distributed", "onnxruntime"]))
import regionmill
options = dict(masks=True, view=regionmill.Resize(8))
print(regionmill.ProposalDataset({store.url!r}, **options)[0]["masks"].shape)
print(len(list(regionmill.ProposalStream({store.url!r}, **options))))
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert said.stdout == f"(16, 8, 8)\n{COUNT}\n", said.stderr


def test_collate_pads_and_says_what_is_padding(store, torch):
    samples = [ProposalDataset(store, k, masks=True, partition=4)[i] for i, k in ((0, 2), (9, 3))]
    batch = collate(samples)
    assert batch["key"] == ["cat/00.png", "dog/09.png"] and batch["class_index"].tolist() == [0, 1]
    assert batch["image"].shape == batch["masks"].shape == (2, 3, 89, 120)
    assert batch["size"].tolist() == [[80, 120], [89, 111]]
    assert batch["valid"].tolist() == [[True, True, False], [True, True, True]]
    assert batch["ranks"].tolist() == [[0, 1, -1], [0, 1, 2]]
    assert np.array_equal(batch["image"][0, :, :80].permute(1, 2, 0), samples[0]["image"])
    assert np.array_equal(batch["masks"][1, ..., :111], samples[1]["masks"])
    assert not batch["masks"][0, 2].any() and (batch["partition"][0, 80:] == -1).all()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_loader_workers_and_a_distributed_sampler(store, torch, start):
    dataset = ProposalDataset(store, top_k=4, masks=True, view=Resize(16))
    expected = collate(list(dataset))  # the parent reads first
    sampler = torch.utils.data.DistributedSampler(dataset, num_replicas=2, rank=1)
    options = {"collate_fn": collate, "num_workers": 2, "multiprocessing_context": start}
    batches = list(torch.utils.data.DataLoader(dataset, 4, sampler=sampler, **options))
    for name in ("image", "boxes", "masks", "position"):
        assert torch.equal(torch.cat([b[name] for b in batches]), expected[name][list(sampler)])


def test_aligned_rows_are_the_same_proposal_in_every_view(store, torch):
    random.seed(0)
    view = RandomResizedCrop(48, scale=(0.1, 0.5))
    dataset = ProposalDataset(store, 9, masks=True, view=[view, view], aligned=True)
    samples = list(dataset)
    for pair in samples:
        for sample in pair:
            assert np.array_equal(sample["scores"], store[sample["key"]].scores[:9])
            assert np.array_equal(sample["valid"], sample["masks"].any(axis=(1, 2)))
            assert not sample["boxes"][~sample["valid"]].any()
        for row in np.flatnonzero(pair[0]["valid"] & pair[1]["valid"]):
            colours = [s["image"][s["masks"][row], 0] for s in pair]
            if min(map(len, colours)) > 100:  # a sliver is all blur
                assert np.bincount(colours[0]).argmax() == np.bincount(colours[1]).argmax()
    first, _ = collate(samples)
    assert first["valid"].tolist() == [pair[0]["valid"].tolist() for pair in samples]
    assert first["valid"].any() and not first["valid"].all()


def test_each_view_has_a_transform_of_its_own(store):
    def shape(sample):
        return sample["image"].shape

    views = [Resize(8), Resize(4)]
    first, second = ProposalDataset(store, view=views, transform=[None, shape])[0]
    assert (shape(first), second) == ((8, 8, 3), (4, 4, 3))
    assert ProposalDataset(store, view=views, transform=shape)[0] == ((8, 8, 3), (4, 4, 3))
    assert ProposalDataset(store, view=views[0], transform=[shape] * 3)[0] == ((8, 8, 3),) * 3
    with pytest.raises(RegionmillError, match="as many transforms as views"):
        ProposalDataset(store, view=views, transform=[shape])


def test_a_torchvision_crop_updates_valid(store):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    sample = ProposalDataset(store, masks=True, aligned=True, transform=v2.CenterCrop(10))[0]
    assert sample["valid"].tolist() == [bool(mask.any()) for mask in sample["masks"]]
    assert sample["valid"].sum() == 4


def test_torchvision_transforms_move_everything_together(store):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    per_proposal = operator.itemgetter("scores", "predicted_iou", "ranks")
    transform = v2.Compose(
        [
            v2.RandomHorizontalFlip(1),
            v2.CenterCrop((36, 50)),
            v2.SanitizeBoundingBoxes(labels_getter=per_proposal),
        ]
    )
    dataset = ProposalDataset(store, masks=True, partition=17, transform=transform)
    sample = dataset[0]
    image = sample["image"].permute(1, 2, 0).numpy()
    assert np.array_equal(image, chequered(0, (80, 120))[22:58, ::-1][:, 35:85])
    assert_aligned(image, sample["boxes"].numpy(), sample["masks"].numpy())
    for rank, mask in zip(sample["ranks"], sample["masks"], strict=True):
        assert np.array_equal(sample["partition"] == rank + 1, mask)
    assert collate([sample, dataset[1]])["masks"].shape == (2, 4, 36, 50)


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
