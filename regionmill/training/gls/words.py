"""The vocabularies of `gls`: k-means over SIFT descriptors and colours (section 3.1)."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from regionmill.progress import track
from regionmill.storage import files, images
from regionmill.storage.sources import Source
from regionmill.tasks.gls import features
from regionmill.tasks.recipe import working_image

MAX_IMAGES = 500
SAMPLES = 60_000
SIFT_AXES = 31  # `features.nearest` adds one, and 32 fill whole vector registers


def learn_vocabularies(source: Source, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Learn the arrays that `features.visual_words` needs, from unlabelled images."""
    descriptors, colors = _sample(source, rng)
    _, axes = np.linalg.eigh(np.cov(descriptors.T))
    basis = np.rint(axes[:, -SIFT_AXES:] * features.BASIS_LENGTH)
    sift_words = _k_means(features.project(descriptors, basis), features.SIFT_WORDS, rng)

    levels = (features.COLOR_LEVELS,) * 3
    middles = (np.indices(levels).reshape(3, -1).T + 0.5) * 256 / features.COLOR_LEVELS
    color_words = features.nearest(middles, _k_means(colors, features.COLOR_WORDS, rng))
    return {
        "sift_basis": basis.astype(np.int16),
        "sift_words": sift_words.astype(np.int16),
        "color_words": color_words.reshape(levels).astype(np.uint8),
    }


def _sample(source: Source, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    chosen = rng.choice(len(source), min(len(source), MAX_IMAGES), replace=False)
    each = SAMPLES // len(chosen)
    descriptors, colors = [], []
    for index in track(chosen, "vocabularies"):
        url = source.origin.url(source.keys[index])
        try:
            with files.refusing(url):
                image = working_image(images.as_pixels(source.read(index)))
        except images.BadImage as error:
            raise files.refusal(url, error) from None
        descriptors.append(rng.choice(features.dense_sift(image).reshape(-1, 128), each))
        colors.append(rng.choice(image.reshape(-1, 3), each))
    return np.vstack(descriptors), np.vstack(colors).astype(np.float32)


def _k_means(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the centres, rounded to whole numbers."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # an unused word is fine
        return np.rint(kmeans2(points, count, iter=15, minit="points", seed=rng)[0])
