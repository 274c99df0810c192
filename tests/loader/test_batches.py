import operator

import numpy as np
import pytest

from regionmill import (
    ProposalDataset,
    RegionmillError,
    Resize,
    collate,
)
from tests.loader.pictures import assert_aligned, chequered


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


def test_a_batch_that_cannot_fit_is_refused(torch):
    masks = np.broadcast_to(False, (1000, 40_000, 60_000))
    with pytest.raises(RegionmillError, match=r"`masks`.*GiB.*a `view` or a lower `top_k`"):
        collate([{"masks": masks}] * 4)
