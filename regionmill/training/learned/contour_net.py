"""The small convolutional network that sees pixels, and its training."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from regionmill.training.learned.fitting import fit, masked_mean, mixed_precision
from regionmill.training.learned.lessons import VOID, Lesson, random_view

CROP, BATCH, POINTS = 192, 12, 96


class Conv(nn.Module):
    """Convolution and batch normalisation. The kernel is kept as a matrix, for Muon."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.kernel = nn.Linear(size * size * inputs, outputs, bias=False).weight
        self.norm = nn.BatchNorm2d(outputs)
        self.size, self.stride = size, stride

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kernel = self.kernel.view(len(self.kernel), self.size, self.size, -1).permute(0, 3, 1, 2)
        return self.norm(F.conv2d(x, kernel, None, self.stride, (self.size - 1) // 2))


class ContourNet(nn.Module):
    """A U-Net. Takes (b, 3, h, w) RGB from 0 to 255, with sides that are multiples of 32.

    Returns probabilities (b, h / 2, w / 2, 2) of any region's boundary and of an object's, and
    features (b, h / 8, w / 8, 32): channel 0 is the logit of figure, and the rest lie close
    together within a region.
    """

    def __init__(self) -> None:
        super().__init__()
        down, up = (3, 16, 32, 48, 64, 96), (16, 16, 32, 64)  # ONNX Runtime works in blocks of 16
        self.shrink = nn.ModuleList(
            Conv(down[i], down[i + 1], 4 if i == 0 else 3, 2) for i in range(5)
        )
        self.refine = nn.ModuleList(Conv(width, width) for width in down[2:])
        self.skip = nn.ModuleList(Conv(down[i + 1], up[i], 1) for i in range(1, 4))
        self.lift = nn.ModuleList(Conv((*up, down[-1])[i + 1], up[i], 1) for i in range(4))
        self.blend = nn.ModuleList(Conv(width, width) for width in up)
        self.boundaries = nn.Conv2d(up[0], 2, 1)
        self.features = nn.Conv2d(up[2], 32, 1)
        nn.init.constant_(self.boundaries.bias, -2)

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        boundaries, features = self.logits(pixels)
        return boundaries.sigmoid().permute(0, 2, 3, 1), features.permute(0, 2, 3, 1)

    def logits(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, levels = pixels / 64 - 2, []
        for level, shrink in enumerate(self.shrink):
            x = shrink(x).relu()
            if level:
                x = (x + self.refine[level - 1](x)).relu()
            levels.append(x)
        for level in (3, 2, 1, 0):
            skip = self.skip[level - 1](levels[level]) if level else levels[0]
            x = skip + F.interpolate(self.lift[level](x), scale_factor=2.0)
            x = levels[level] = self.blend[level](x.relu()).relu()
        return self.boundaries(x), self.features(levels[2])


def train_contours(
    network: ContourNet, lessons: Sequence[Lesson], steps: int, rng: np.random.Generator
) -> None:
    partitions = np.array([not lesson.of_objects for lesson in lessons])
    odds = np.where(partitions, 2.5, 1)  # partitions are few, and mark every boundary

    def loss() -> torch.Tensor:
        chosen = rng.choice(len(lessons), BATCH, p=odds / odds.sum())
        zooms = np.exp(rng.uniform(np.log(0.55), np.log(1.25), BATCH))
        views = [
            random_view(lessons[index], rng, zoom, (CROP, CROP), tilt=0.25)
            for index, zoom in zip(chosen, zooms, strict=True)
        ]
        pixels = torch.from_numpy(np.stack([view.image for view in views])).permute(0, 3, 1, 2)
        with mixed_precision():
            boundaries, features = network.logits(pixels.float())
        # Without partitions, the outlines of objects are all that is known of any boundary.
        teaches = np.stack([partitions[chosen] | ~partitions.any(), ~partitions[chosen]], axis=1)
        return 8 * _boundary_loss(boundaries.float(), views, teaches) + 0.5 * _feature_loss(
            features.float(), views, rng
        )

    fit(network, loss, steps, 6e-3, "contours")


def _boundary_loss(logits: torch.Tensor, views: list[Lesson], teaches: np.ndarray) -> torch.Tensor:
    targets = torch.from_numpy(np.stack([_outlines(view) for view in views]))[:, None]
    losses = F.binary_cross_entropy_with_logits(
        logits, targets.expand_as(logits), pos_weight=torch.tensor(3.0), reduction="none"
    )
    return masked_mean(losses.mean(dim=(2, 3)), torch.from_numpy(teaches).float())


def _outlines(view: Lesson) -> np.ndarray:
    """At half size, the share of people who drew a boundary there."""
    votes = np.zeros(view.image.shape[:2], np.float32)
    for segments in view.segments:
        # A void band along an outline belongs to the background, so the object's own edge counts.
        segments = np.where(segments == VOID, 0, segments)
        votes += cv2.morphologyEx(segments, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    return cv2.resize(votes / len(view.segments), None, fx=0.5, fy=0.5)


def _feature_loss(
    features: torch.Tensor, views: list[Lesson], rng: np.random.Generator
) -> torch.Tensor:
    features = features.flatten(2).transpose(1, 2)
    cells = [view.segments[rng.integers(len(view.segments)), 4::8, 4::8].ravel() for view in views]
    segments = torch.from_numpy(np.stack(cells).astype(np.int64))
    of_objects = torch.tensor([view.of_objects for view in views])[:, None]
    figure = F.binary_cross_entropy_with_logits(
        features[..., 0], (segments > 0).float(), reduction="none"
    )
    figure = masked_mean(figure, (of_objects & (segments != VOID)).float())

    points = torch.from_numpy(rng.choice(segments.shape[1], POINTS, replace=False))
    embedding, segments = features[:, points, 1:], segments[:, points]
    logits = 3 - torch.cdist(embedding, embedding)
    first, second = segments[:, :, None], segments[:, None]
    known = (first + second > 0) & (first != VOID) & (second != VOID)  # two of background: unknown
    same = F.binary_cross_entropy_with_logits(logits, (first == second).float(), reduction="none")
    return figure + 2 * masked_mean(same, known.float())
