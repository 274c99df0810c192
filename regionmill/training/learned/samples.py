"""Lessons as graphs: what the networks see, and what the labels say of each superpixel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from tqdm import tqdm

from regionmill.tasks.adjacency import histograms
from regionmill.tasks.learned.contours import superpixels
from regionmill.tasks.learned.features import Scene, features
from regionmill.tasks.learned.patches import patch_features
from regionmill.tasks.recipe import Model
from regionmill.training.learned.lessons import VOID, Lesson, random_view


@dataclass(frozen=True)
class Sample:
    """overlaps: for each person, the pixels (n, segments) of each node in each segment, void aside.
    Segment 0 is the background of objects, and is empty in a partition.
    """

    packed: Scene  # with `looks` in float16 and no labels, as thousands are held in memory
    overlaps: list[np.ndarray]
    of_objects: bool

    @classmethod
    def of(cls, lesson: Lesson, model: Model) -> "Sample":
        scene = features(superpixels(lesson.image, model), patch_features(lesson.image, model))
        overlaps = []
        for segments in lesson.segments:
            count = int(segments[segments != VOID].max(initial=0)) + 1
            table = histograms(
                scene.labels, np.minimum(segments, count), len(scene.graph), count + 1
            )
            present = table[:, :count].any(axis=0) | (np.arange(count) == 0)
            overlaps.append(table[:, :count][:, present])
        looks = tuple(torch.from_numpy(look).half().numpy() for look in scene.looks)
        labels = np.broadcast_to(np.int32(0), scene.labels.shape)
        return cls(replace(scene, looks=looks, labels=labels), overlaps, lesson.of_objects)

    @property
    def scene(self) -> Scene:
        looks = tuple(torch.from_numpy(look).float().numpy() for look in self.packed.looks)
        return replace(self.packed, looks=looks)


def draw_samples(
    lessons: Sequence[Lesson], model: Model, numbers: range, seed: int
) -> Iterator[Sample]:
    """Random views of the lessons; those with more segments teach more, and are drawn more."""
    segments = [len(np.setdiff1d(lesson.segments[0, ::4, ::4], [0, VOID])) for lesson in lessons]
    odds = np.sqrt(np.clip(segments, 0.1, 4))
    for number in tqdm(numbers, desc="views", unit="image", mininterval=2):
        rng = np.random.default_rng([seed, number])
        yield Sample.of(_varied(lessons[rng.choice(len(odds), p=odds / odds.sum())], rng), model)


def _varied(lesson: Lesson, rng: np.random.Generator) -> Lesson:
    """The lesson as another photographer might have taken it."""
    zoom = np.exp(rng.uniform(np.log(0.65), np.log(1.4)))
    extent = np.array(lesson.image.shape[1::-1])
    # Zooming out shrinks the window nearly as much, since mirrored objects would not be whole.
    size = np.maximum(extent * min(zoom, 1) * rng.uniform(0.85, 1, 2), 2).astype(int)
    return random_view(lesson, rng, zoom, (int(size[0]), int(size[1])), tilt=0.06)
