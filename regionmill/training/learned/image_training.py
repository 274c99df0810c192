"""Training of the image network: contours, and each cell's boxes, scores and masks."""

from collections.abc import Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from regionmill.tasks.adjacency import histograms
from regionmill.tasks.learned.cells import CELL_WIDTH, LAYERS, MASK, SCORES, SIDES, STRIDE
from regionmill.training.learned.fitting import Phase, fit, mask_loss, masked_mean
from regionmill.training.learned.image_network import ImageLogits, ImageNetwork
from regionmill.training.learned.labels import FIRST_REGION, VOID, Kind, TrainingImage
from regionmill.training.learned.views import Views

Array = TypeVar("Array", np.ndarray, Tensor)

CROP, BATCH = 384, 6
MASKS_TAUGHT = 32  # cells in each view
KIND_WEIGHTS = np.array([0, 1, 0.4, 0.2], np.float32)  # by `Kind`
MAX_VIEW_WEIGHT = 10  # or a few crowded views would teach that all things are small
UNLABELLED_WEIGHT = 0.003  # of a cell in no region, whose scores are taught to be zero

_SIDE = CROP // STRIDE
_CELL_OF_PIXEL = np.arange(_SIDE**2, dtype=np.int32).reshape(_SIDE, _SIDE)
_CELL_OF_PIXEL = _CELL_OF_PIXEL.repeat(STRIDE, axis=0).repeat(STRIDE, axis=1)


class Targets(NamedTuple, Generic[Array]):
    """A batch of b views with c cells each. A cell is counted once for each layer."""

    pixels: Array  # (b, CROP, CROP, 3)
    outlines: Array  # (b, 2, CROP/2, CROP/2): of any region, and of objects
    outline_weights: Array  # likewise
    boxes: Array  # (b, c, 4): of the region that owns the cell, in pixels
    box_weights: Array  # (b, c)
    scored: Array  # (b, c, 2): 1 where the owner is an object, and where there is an owner
    score_weights: Array  # (b, c, 2)
    taught: Array  # (b, MASKS_TAUGHT): the cells whose masks are taught
    masks: Array  # (b, MASKS_TAUGHT, (CROP/4) ** 2): their owners' masks, from 0 to 255


def train_image_network(network: ImageNetwork, views: Views, phase: Phase, new: bool) -> None:
    """Train in place. Unless the network is `new`, its batch statistics are kept as they are."""
    network.train()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train(new)
    # bfloat16 is far slower than float32 on a CPU without instructions for it.
    cpu_has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    halved = cpu_has_bfloat16 if phase.device.type == "cpu" else phase.device.type == "cuda"

    def loss(batches: Sequence[Targets[np.ndarray]], _rng: np.random.Generator) -> Tensor:
        targets = Targets(*(torch.as_tensor(array, device=phase.device) for array in batches[-1]))
        with torch.autocast(phase.device.type, torch.bfloat16, enabled=halved):
            logits = network.logits(targets.pixels.permute(0, 3, 1, 2).float())
        return _loss(ImageLogits(*(output.float() for output in logits)), targets)

    fit(network, partial(_draw_batch, views), loss, phase)


def _draw_batch(views: Views, rng: np.random.Generator) -> Targets[np.ndarray]:
    batch = [_targets(views.crop(CROP, rng), rng) for _ in range(BATCH)]
    return Targets(*(np.stack(column) for column in zip(*batch, strict=True)))


def _targets(view: TrainingImage, rng: np.random.Generator) -> Targets[np.ndarray]:
    """Return one view's targets, without the batch axis."""
    owners = np.stack([_owners(regions, len(view.kinds)) for regions in view.regions], axis=1)
    owners = owners.ravel()
    kinds = view.kinds[owners]

    # A region's cells together weigh the fourth root of their number, so small things count.
    weights = (KIND_WEIGHTS[kinds] / np.bincount(owners)[owners] ** 0.75).astype(np.float32)
    weights /= max(weights.sum() / MAX_VIEW_WEIGHT, 1)
    unlabelled = UNLABELLED_WEIGHT * (owners == 0)
    as_object = weights + unlabelled
    as_region = weights + 0.2 * unlabelled * view.exhaustive

    odds = weights.astype(np.float64) + 1e-12
    taught = rng.choice(len(owners), MASKS_TAUGHT, p=odds / odds.sum())
    masks = [_quartered(view.regions[cell % LAYERS] == owners[cell]) for cell in taught]
    outlines, outline_weights = _outlines(view)
    return Targets(
        pixels=view.pixels,
        outlines=outlines,
        outline_weights=outline_weights,
        boxes=_boxes(view)[owners],
        box_weights=weights,
        scored=np.stack([kinds == Kind.OBJECT, kinds != Kind.NONE], axis=1),
        score_weights=np.stack([2 * as_object, as_region], axis=1, dtype=np.float32),
        taught=taught,
        masks=np.reshape(masks, (MASKS_TAUGHT, -1)),
    )


def _boxes(view: TrainingImage) -> np.ndarray:
    """Return the box of each region's number. One that is out of view gets a single pixel."""
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (len(view.kinds), 1))
    for regions in view.regions:
        for number, span in enumerate(ndimage.find_objects(regions), 1):
            if span is not None:
                rows, cols = span
                boxes[number] = cols.start, rows.start, cols.stop, rows.stop
    return boxes


def _quartered(mask: np.ndarray) -> np.ndarray:
    levels = mask.view(np.uint8) * np.uint8(255)
    return cv2.resize(levels, (CROP // 4, CROP // 4), interpolation=cv2.INTER_AREA)


def _owners(regions: np.ndarray, count: int) -> np.ndarray:
    """Return the region that owns each cell. A small region needs a smaller share to own one."""
    shares = histograms(_CELL_OF_PIXEL, regions, _SIDE**2, count)
    claims = shares / (shares.sum(axis=0) + 1) ** 0.35
    claims[:, :FIRST_REGION] *= 0.2
    return claims.argmax(axis=1)


def _outlines(view: TrainingImage) -> tuple[np.ndarray, np.ndarray]:
    """Return the outlines of all regions and of objects at half size, and their weights."""

    def halved(mask: np.ndarray) -> np.ndarray:
        return cv2.resize(mask.astype(np.float32), (CROP // 2, CROP // 2))

    def outline(regions: np.ndarray) -> np.ndarray:
        # A void band along an outline counts as background, so the object's own edge is taught.
        regions = regions * (regions != VOID)
        return cv2.morphologyEx(regions, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0

    wholes, parts = view.regions
    objects = wholes * (view.kinds == Kind.OBJECT)[wholes]
    of_any, of_objects = outline(wholes) | outline(parts), outline(objects)
    known = of_any | (wholes >= FIRST_REGION)
    counted = of_objects | (wholes != VOID)
    outlines = np.stack([halved(of_any), halved(of_objects)])
    return outlines, np.stack([halved(known) * view.exhaustive, halved(counted)])


def _loss(logits: ImageLogits, targets: Targets[Tensor]) -> Tensor:
    views, device = len(targets.boxes), targets.boxes.device
    twice = targets.outlines.new_tensor(2.0)
    contour_losses = F.binary_cross_entropy_with_logits(
        logits.contours, targets.outlines, pos_weight=twice, reduction="none"
    )

    cells = logits.cells.permute(0, 2, 3, 1).reshape(views, -1, CELL_WIDTH)
    boxes = _decode_boxes(cells[..., SIDES])
    iou, generalised_iou = _box_overlaps(boxes, targets.boxes)
    score_losses = F.binary_cross_entropy_with_logits(
        cells[..., SCORES], targets.scored * iou.detach()[..., None] ** 2, reduction="none"
    )

    taught = torch.arange(views, device=device)[:, None], targets.taught
    drawn = _mask_logits(cells[taught][..., MASK], logits.prototypes, boxes[taught].detach())
    has_owner = targets.box_weights[taught] > 0
    return (
        2 * masked_mean(contour_losses, targets.outline_weights)
        + 2 * masked_mean(1 - generalised_iou, targets.box_weights)
        + 3 * masked_mean(score_losses, targets.score_weights)
        + 2 * masked_mean(_mask_losses(drawn, targets.masks / 255), has_owner.float())
    )


def _decode_boxes(sides: Tensor) -> Tensor:
    """Turn (b, c, 4) log distances into boxes, with gradients, by the rule of `Cells.decode`."""
    steps = torch.arange(STRIDE / 2, CROP, STRIDE, device=sides.device)
    centres = torch.cartesian_prod(steps, steps).flip(1).repeat_interleave(LAYERS, dim=0)
    distances = STRIDE * (sides.clamp(-4, 5).exp() - 0.5)
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], dim=2)


def _box_overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalised IoU (Rezatofighi et al., 2019) of paired boxes."""

    def area(starts: Tensor, stops: Tensor) -> Tensor:
        width, height = (stops - starts).clamp(min=0).unbind(dim=-1)
        return width * height

    lower, upper = torch.minimum(first, second), torch.maximum(first, second)
    shared = area(upper[..., :2], lower[..., 2:])
    hull = area(lower[..., :2], upper[..., 2:])
    union = area(*first.chunk(2, dim=-1)) + area(*second.chunk(2, dim=-1)) - shared
    return shared / union, shared / union - (hull - union) / hull


def _mask_logits(weights: Tensor, prototypes: Tensor, boxes: Tensor) -> Tensor:
    """Draw (b, k, pixels) masks, with gradients, by the rule of `tasks.learned.detections`."""
    middles = (boxes[..., :2] + boxes[..., 2:]) / 2
    half_sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=2) / 2 + 2
    steps = torch.arange(2, CROP, 4, device=boxes.device)
    distances = (steps - middles[..., None]).abs() / half_sides[..., None]
    penalties = 1.5 * (distances**2).clamp(max=1) + 20 * (distances - 1).clamp(0, 1.5)
    penalty = penalties[:, :, 0, None, :] + penalties[:, :, 1, :, None]
    return weights[..., :-1] @ prototypes.flatten(2) + weights[..., -1:] + 2 - penalty.flatten(2)


def _mask_losses(logits: Tensor, masks: Tensor) -> Tensor:
    probabilities = logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, masks, reduction="none")
    return mask_loss(
        shared=(probabilities * masks).sum(dim=2),
        predicted=probabilities.sum(dim=2),
        true=masks.sum(dim=2),
        entropy=entropy.sum(dim=2),
    )
