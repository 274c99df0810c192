"""Train a small network to turn a box into a mask, with a store's proposals as the labels.

regionmill run photos/ out.zarr
python examples/train_masks.py out.zarr --epochs 10 --workers 4
"""

import argparse
import random

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

import regionmill


class BoxToMask(nn.Module):
    """Pixels are embedded once; a mask is those that resemble the mean over its box."""

    def __init__(self, width=16):
        super().__init__()
        layers = [nn.Conv2d(3, width, 3, stride=2, padding=1)]
        for reach in (1, 2, 4):
            layers += [nn.ReLU(), nn.Conv2d(width, width, 3, padding=reach, dilation=reach)]
        self.embed = nn.Sequential(*layers, nn.Upsample(scale_factor=2, mode="bilinear"))
        self.decide = nn.Linear(2, 1)

    def forward(self, images, boxes):
        x0, y0, x1, y1 = boxes[..., None, None].unbind(2)
        y, x = torch.arange(images.shape[2])[:, None], torch.arange(images.shape[3])
        inside = ((x0 <= x) & (x < x1) & (y0 <= y) & (y < y1)).float()
        pixels = functional.normalize(self.embed(images), dim=1)
        queries = functional.normalize(torch.einsum("bnhw,bchw->bnc", inside, pixels), dim=2)
        likeness = torch.einsum("bnc,bchw->bnhw", queries, pixels)
        return self.decide(5 * torch.stack([likeness, inside], dim=-1))[..., 0]


def train(store, epochs=10, side=96, workers=0):
    """Returns each epoch's mean loss."""
    torch.manual_seed(0)
    random.seed(0)
    view = regionmill.RandomResizedCrop(side, scale=(0.5, 1))
    dataset = regionmill.ProposalDataset(store, top_k=8, masks=True, view=view, max_area=0.8)
    loader = DataLoader(
        dataset, 8, shuffle=True, num_workers=workers, collate_fn=regionmill.collate
    )
    model = BoxToMask()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    losses = []
    for epoch in range(epochs):
        total = 0.0
        for batch in loader:
            valid = batch["valid"]  # the rest is padding
            logits = model(batch["image"] / 255 - 0.5, batch["boxes"])[valid]
            wanted = batch["masks"][valid].float()
            errors = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
            loss = errors / max(wanted.numel(), 1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        losses.append(total / len(loader))
        print(f"epoch {epoch}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=0)
    train(**vars(parser.parse_args()))
