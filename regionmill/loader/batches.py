"""Samples as PyTorch sees them: padded batches, and torchvision's typed tensors."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Sample = dict[str, Any]


def collate(samples: Sequence[Any]) -> Any:
    """Stack samples into a dict of tensors, each padded at its far ends to the largest.

    Images become (B, 3, H, W). `valid` (B, n) marks the proposals that are not padding, and `size`
    (B, 2) is each image's own H and W. Samples of several views give a tuple of such batches.
    """
    import torch

    if not isinstance(samples[0], dict):
        return tuple(collate(view) for view in zip(*samples, strict=True))
    columns = {name: [sample[name] for sample in samples] for name in samples[0]}
    if "image" in columns:
        columns["image"] = [_channels_first(image) for image in columns["image"]]
        columns["size"] = [np.array(image.shape[-2:]) for image in columns["image"]]
    if "boxes" in columns:
        columns["valid"] = [np.ones(len(boxes), bool) for boxes in columns["boxes"]]
    return {
        name: torch.from_numpy(_padded(values, -1 if name in ("ranks", "partition") else 0))
        if hasattr(values[0], "shape") or isinstance(values[0], int | float)
        else values
        for name, values in columns.items()
    }


def _channels_first(image: Any) -> Any:
    return np.atleast_3d(image).transpose(2, 0, 1) if isinstance(image, np.ndarray) else image


def _padded(values: Sequence[Any], fill: int) -> np.ndarray:
    arrays = [np.asarray(value) for value in values]
    shape = [max(sides) for sides in zip(*(array.shape for array in arrays), strict=True)]
    batch = np.zeros((len(arrays), *shape), arrays[0].dtype)
    if fill:
        batch[...] = np.array(fill).astype(batch.dtype)
    for index, array in enumerate(arrays):
        corner: Any = (index, *map(slice, array.shape))
        batch[corner] = array
    return batch


def to_torchvision(sample: Sample) -> Sample:
    """The sample in torchvision's types, by which its v2 transforms know what to move and how."""
    import torch
    from torchvision import tv_tensors

    typed = {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in sample.items()
    }
    typed["image"] = tv_tensors.Image(typed["image"].permute(2, 0, 1))
    typed["boxes"] = tv_tensors.BoundingBoxes(
        typed["boxes"], format="XYXY", canvas_size=typed["image"].shape[1:]
    )
    for name in typed.keys() & {"masks", "partition"}:
        typed[name] = tv_tensors.Mask(typed[name])
    return typed


def is_torchvision(transform: Callable[..., Any]) -> bool:
    v2 = sys.modules.get("torchvision.transforms.v2")
    return v2 is not None and isinstance(transform, v2.Transform)
