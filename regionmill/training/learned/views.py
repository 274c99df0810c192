"""Random views of the training images: crops, turns, mosaics, and scenes of many small things."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from regionmill.methods import DEFAULT_RESOLUTION
from regionmill.regions.overlap import Patch
from regionmill.tasks.recipe import WORKING_PIXELS, working_size
from regionmill.training.colours import colour_matrix
from regionmill.training.learned.labels import FIRST_REGION, VOID, Kind, Size, TrainingImage
from regionmill.training.learned.sets import ImageSet

GREY = 116  # what lies outside an image
TURNED = 0.1  # the share of views on their side or upside down, as from above or in a microscope
MOSAICS = 0.15  # the share that are tiled with four images
SCATTERED = 0.08  # the share that are strewn with small objects


@dataclass(frozen=True)
class Views:
    """Draws views of several sets. A small set is drawn from more often than its size suggests."""

    sets: Sequence[ImageSet]

    def photo(self, rng: np.random.Generator) -> TrainingImage:
        """Return a view like an image, or a window of one, at the default resolution."""
        images = self._choose_set(rng)
        style = rng.random()
        if style < MOSAICS:
            height = int(rng.integers(330, 530))
            view = _mosaic(images, (height, int(0.95 * WORKING_PIXELS / height)), rng)
        else:
            image = _read(images, rng)
            zoom = _log_uniform(rng, 0.8, 1.3) if rng.random() < 0.85 else rng.uniform(1.3, 2)
            largest = np.minimum(np.multiply(image.size, zoom), working_size(image.size))
            size = largest * rng.uniform(0.85, 1, 2)
            height, width = np.maximum(size, 2).astype(int).tolist()
            view = _cropped(image, zoom, (height, width), rng)
        if style > 1 - SCATTERED:
            view = _scattered(view, _read(images, rng), rng)
        return _recoloured(view, rng)

    def crop(self, side: int, rng: np.random.Generator) -> TrainingImage:
        """Return a square view, for a batch."""
        images = self._choose_set(rng)
        view = _cropped(_read(images, rng), _log_uniform(rng, 0.55, 1.5), (side, side), rng)
        if rng.random() < SCATTERED:
            view = _scattered(view, _read(images, rng), rng)
        return _recoloured(view, rng)

    def _choose_set(self, rng: np.random.Generator) -> ImageSet:
        odds = np.sqrt([len(images) for images in self.sets])
        return self.sets[rng.choice(len(odds), p=odds / odds.sum())]


def _read(images: ImageSet, rng: np.random.Generator) -> TrainingImage:
    """Read a random image, at one of the scales that a search at some resolution sees it at."""
    image = images[int(rng.integers(len(images)))]
    resolution = DEFAULT_RESOLUTION
    while 2 * resolution <= max(image.size) and rng.random() < 0.5:
        resolution *= 2
    searched = working_size(image.size, resolution)
    if searched != image.size:
        image = image.resized(*searched)
    if rng.random() < TURNED:
        turns = int(rng.integers(1, 4))
        pixels, regions = np.rot90(image.pixels, turns), np.rot90(image.regions, turns, (1, 2))
        image = replace(image, pixels=pixels.copy(), regions=regions.copy())
    return image


def _cropped(
    image: TrainingImage, zoom: float, size: Size, rng: np.random.Generator
) -> TrainingImage:
    """Return a random window of `size`, a little stretched and perhaps flipped."""
    stretch = np.exp(rng.normal(0, 0.05))
    wanted = np.array(image.size) * zoom * (stretch, 1 / stretch)
    if (wanted >= 0.85 * np.array(size)).all():  # then leave no margin
        wanted *= max(*(size / wanted), 1)
    image = image.resized(*np.ceil(wanted).astype(int).tolist())
    height, width = np.minimum(image.size, size)
    top = rng.integers(image.size[0] - height + 1)
    left = rng.integers(image.size[1] - width + 1)
    rows, cols = slice(top, top + height), slice(left, left + width)
    step = rng.choice([-1, 1])  # -1 flips it
    pixels = np.full((*size, 3), GREY, np.uint8)
    regions = np.full((2, *size), VOID, np.uint16)
    pixels[:height, :width] = image.pixels[rows, cols][:, ::step]
    regions[:, :height, :width] = image.regions[:, rows, cols][..., ::step]
    return replace(image, pixels=pixels, regions=regions)


def _mosaic(images: ImageSet, size: Size, rng: np.random.Generator) -> TrainingImage:
    """Tile a view with four shrunken images, which makes a crowded scene of smaller things."""
    pixels, regions = np.empty((*size, 3), np.uint8), np.empty((2, *size), np.uint16)
    kinds, exhaustive = [Kind.NONE] * FIRST_REGION, True
    y, x = (size * rng.uniform(0.35, 0.65, 2)).astype(int).tolist()
    for top, bottom in ((0, y), (y, size[0])):
        for left, right in ((0, x), (x, size[1])):
            image, room = _read(images, rng), (bottom - top, right - left)
            zoom = max(np.divide(room, image.size)) * rng.uniform(1, 1.2)
            tile = _cropped(image, zoom, room, rng)
            offset = np.uint16(len(kinds) - FIRST_REGION) * (tile.regions >= FIRST_REGION)
            pixels[top:bottom, left:right] = tile.pixels
            regions[:, top:bottom, left:right] = tile.regions + offset
            kinds += tile.kinds[FIRST_REGION:].tolist()
            exhaustive &= tile.exhaustive
    return TrainingImage(pixels, regions, np.array(kinds, np.uint8), exhaustive)


def _scattered(
    ground: TrainingImage, donor: TrainingImage, rng: np.random.Generator
) -> TrainingImage:
    """Paste rows of small copies of the donor's objects, like boats, goods on shelves or cells."""
    present = np.flatnonzero(np.bincount(donor.regions[0].ravel()) > 300)
    objects = present[donor.kinds[present] == Kind.OBJECT]
    if not len(objects):
        return ground
    pixels, regions, kinds = ground.pixels.copy(), ground.regions.copy(), ground.kinds.tolist()
    height, width = ground.size
    for _ in range(rng.integers(3, 10)):
        patch = Patch.of(donor.regions[0] == rng.choice(objects))
        length, angle = _log_uniform(rng, 16, 80), rng.uniform(0, 2 * np.pi)
        sprite, shape = _sprite(donor.pixels, patch, length, angle)
        # The copies lie side by side, along the object's shorter axis.
        breadth = length * min(patch.pixels.shape) / max(patch.pixels.shape)
        across = angle + np.pi / 2 * (patch.pixels.shape[1] > patch.pixels.shape[0])
        step = np.array([-np.sin(across), np.cos(across)]) * breadth * rng.uniform(0.9, 1.6)
        corner = rng.random(2) * (height, width) - 4 * step
        for _ in range(rng.integers(3, 12)):
            corner += step + rng.normal(0, 0.03 * length, 2)
            top, left = corner.astype(int).tolist()
            if 0 <= top <= height - len(shape) and 0 <= left <= width - len(shape):
                window = np.s_[top : top + len(shape), left : left + len(shape)]
                colours = sprite * rng.uniform(0.7, 1.3) * rng.normal(1, 0.1, 3)
                blend = shape[..., None] * (colours.clip(0, 255) - pixels[window])
                pixels[window] = pixels[window] + blend
                regions[0][window][shape > 0.5] = len(kinds)
                regions[1][window][shape > 0.5] = 0
                kinds.append(Kind.OBJECT)
    return TrainingImage(pixels, regions, np.array(kinds, np.uint8), ground.exhaustive, pasted=True)


def _sprite(
    pixels: np.ndarray, patch: Patch, length: float, angle: float
) -> tuple[np.ndarray, np.ndarray]:
    """Shrink an object to `length` and turn it. Returns its square picture and soft mask."""
    left, top, right, bottom = patch.box
    layers = np.dstack([pixels[top:bottom, left:right], patch.pixels]).astype(np.float32)
    scale = length / max(patch.pixels.shape)
    height, width = (max(round(side * scale), 1) for side in patch.pixels.shape)
    layers = cv2.resize(layers, (width, height), interpolation=cv2.INTER_AREA)
    side = int(np.hypot(height, width)) + 2
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), np.degrees(angle), 1)
    matrix[:, 2] += (side - width) / 2, (side - height) / 2
    layers = cv2.warpAffine(layers, matrix, (side, side))
    return layers[..., :3], layers[..., 3].clip(0, 1)


def _recoloured(image: TrainingImage, rng: np.random.Generator) -> TrainingImage:
    """Vary saturation, hue, balance, brightness and contrast."""
    saturation = rng.uniform(0.6, 1.4) * (rng.random() > 0.05)  # one view in twenty is grey
    matrix = colour_matrix(rng, saturation, cast=0.04, hue=rng.normal(0, 0.3))
    shift = np.full(3, rng.uniform(-15, 20))
    return replace(image, pixels=cv2.transform(image.pixels, np.c_[matrix, shift]))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
