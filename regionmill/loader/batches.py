"""Samples as PyTorch sees them: padded batches, and torchvision's typed tensors."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast, overload

import numpy as np
from numpy.typing import NDArray

from regionmill.errors import RegionmillError
from regionmill.regions import memory

if TYPE_CHECKING:
    from torch import Tensor

_PADDED_WITH_MINUS_ONE = ("ranks", "partition")


class Sample(TypedDict):
    """One view of an image, with its n proposals: a dict of NumPy arrays.

    Attributes
    ----------
    key : str
        The image's name in the source.
    position : int
        Its index in the store.
    class_index : int
        Its class among the loader's `classes`, or -1.
    image : uint8 (H, W, 3)
        RGB.
    boxes : float32 (n, 4)
        x0, y0, x1, y1, half-open, tight on the masks.
    scores, predicted_iou : float32 (n,)
        As in `Proposals`.
    ranks : int64 (n,)
        Each proposal's place among the `top_k`. A crop drops those that fall outside it.
    valid : bool (n,)
        With `aligned`, which drops none: whether the proposal shows in this view.
    masks : bool (n, H, W)
        With `masks`.
    partition : int64 (H, W)
        With `partition`: each pixel's region.
    """

    key: str
    position: int
    class_index: int
    image: NDArray[np.uint8]
    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    predicted_iou: NDArray[np.float32]
    ranks: NDArray[np.int64]
    valid: NotRequired[NDArray[np.bool_]]
    masks: NotRequired[NDArray[np.bool_]]
    partition: NotRequired[NDArray[np.int64]]


class Batch(TypedDict):
    """The fields of B samples as tensors, padded to the largest H, W and n.

    Attributes
    ----------
    key : list of str
    position, class_index : (B,)
    image : (B, 3, H, W)
    size : (B, 2)
        Each image's own H and W.
    boxes : (B, n, 4)
    scores, predicted_iou, ranks : (B, n)
    valid : (B, n)
        Whether the row holds a proposal: it is neither padding nor outside the view.
    masks : (B, n, H, W)
    partition : (B, H, W)
        It and `ranks` are padded with -1, and the others with zeros.
    """

    key: list[str]
    position: Tensor
    class_index: Tensor
    image: Tensor
    size: Tensor
    boxes: Tensor
    scores: Tensor
    predicted_iou: Tensor
    ranks: Tensor
    valid: Tensor
    masks: NotRequired[Tensor]
    partition: NotRequired[Tensor]


@overload
def collate(samples: Sequence[Mapping[str, object]]) -> Batch: ...
@overload
def collate(samples: Sequence[tuple[Mapping[str, object], ...]]) -> tuple[Batch, ...]: ...
def collate(samples: Sequence[Any]) -> Batch | tuple[Batch, ...]:
    """Stack samples into tensors, each padded at its far ends to the largest.

    Parameters
    ----------
    samples : sequence of dict, or of tuples of dict
        Samples of a `ProposalDataset` or a `ProposalStream`, with any fields that a transform
        has added.

    Returns
    -------
    Batch, or tuple of Batch
        One for each view. Images become (B, 3, H, W), and `size` (B, 2) has each one's own H and
        W. `valid` (B, n) marks the rows that hold a proposal.

    Raises
    ------
    RegionmillError
        If the batch cannot fit in the memory that is free.

    Examples
    --------
    >>> loader = DataLoader(dataset, 32, collate_fn=regionmill.collate)
    """
    import torch

    if not isinstance(samples[0], Mapping):
        return tuple(collate(view) for view in zip(*samples, strict=True))

    columns = {name: [sample[name] for sample in samples] for name in samples[0]}
    if "image" in columns:
        columns["image"] = [_channels_first(image) for image in columns["image"]]
        columns["size"] = [np.array(image.shape[-2:]) for image in columns["image"]]
    if "boxes" in columns and "valid" not in columns:
        columns["valid"] = [np.ones(len(boxes), bool) for boxes in columns["boxes"]]

    batch: dict[str, object] = {}
    for name, values in columns.items():
        if hasattr(values[0], "shape") or isinstance(values[0], int | float):
            fill = -1 if name in _PADDED_WITH_MINUS_ONE else 0
            batch[name] = torch.from_numpy(_padded(name, values, fill))
        else:
            batch[name] = values
    return cast(Batch, batch)


def _channels_first(image: Any) -> Any:
    return np.atleast_3d(image).transpose(2, 0, 1) if isinstance(image, np.ndarray) else image


def _padded(name: str, values: Sequence[Any], fill: int) -> np.ndarray:
    """Stack one field's values, each padded with `fill` at the far end of every axis."""
    arrays = [np.asarray(value) for value in values]
    shapes = [array.shape for array in arrays]
    shape = len(arrays), *map(max, zip(*shapes, strict=True))
    memory.require(
        math.prod(shape) * arrays[0].itemsize,
        f"the values of a batch's `{name}`, of shape {shape},",
        "Give the loader a `view` or a lower `top_k`, or make the batches smaller",
    )
    batch = np.zeros(shape, arrays[0].dtype)
    if fill:
        batch[...] = np.array(fill).astype(batch.dtype)
    for index, array in enumerate(arrays):
        corner: Any = (index, *map(slice, array.shape))
        batch[corner] = array
    return batch


def to_torchvision(sample: Mapping[str, object]) -> dict[str, Any]:
    """Convert a sample to torchvision's types, by which its v2 transforms know what to move.

    Parameters
    ----------
    sample : Sample
        With NumPy arrays, as a loader makes it.

    Returns
    -------
    dict
        The same fields as tensors: `image` an `Image` (3, H, W), `boxes` `BoundingBoxes`, and
        `masks` and `partition` each a `Mask`.

    Examples
    --------
    >>> def transform(sample):
    ...     return v2.RandomRotation(10)(regionmill.to_torchvision(sample))
    """
    import torch
    from torchvision import tv_tensors

    typed: dict[str, Any] = {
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


def transformed(sample: Sample, transform: Callable[..., Any] | None) -> Any:
    """Apply a user's transform. One of torchvision's v2 is given its own types."""
    if transform is None:
        return sample
    v2 = sys.modules.get("torchvision.transforms.v2")
    if v2 is None or not isinstance(transform, v2.Transform):
        return transform(sample)

    result = transform(to_torchvision(sample))
    if "valid" in result:
        if len(result["valid"]) != len(result["boxes"]):
            raise RegionmillError("with aligned=True, a transform must not drop boxes")
        # A crop leaves no area to the boxes that fall outside it.
        x0, y0, x1, y1 = result["boxes"].unbind(1)
        result["valid"] = result["valid"] & (x1 > x0) & (y1 > y0)
        if "masks" in result:
            result["valid"] &= result["masks"].flatten(1).any(1)
    return result
