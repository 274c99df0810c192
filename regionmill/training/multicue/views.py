"""Views of an image from nearer and further, so that the scorer learns no one size or place."""

import cv2
import numpy as np
from skimage.measure import label

from regionmill.training.learned.lessons import VOID, Lesson

WIDEST, NARROWEST = 4.0, 0.5  # the view's side, in sides of the image


def zoomed_view(lesson: Lesson, rng: np.random.Generator) -> Lesson:
    """A turned window on the plane that the image tiles by mirroring. Each copy is an object."""
    size = np.array(lesson.image.shape[1::-1])
    span = np.exp(rng.uniform(np.log(NARROWEST), np.log(WIDEST)))
    angle = rng.choice([0, 90]) + rng.normal(0, 8)
    centre = size * rng.uniform(0, 1, 2)
    matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, 1 / span)
    matrix[:, 2] += size / 2 - centre
    image = cv2.GaussianBlur(lesson.image, (0, 0), 0.35 * span) if span > 1 else lesson.image
    view = Lesson(image, lesson.segments, True).warped(matrix, tuple(size.tolist()))
    void = view.segments == VOID
    copies = np.minimum(label(np.where(void, 0, view.segments)), VOID)
    return Lesson(view.image, np.where(void, VOID, copies).astype(np.uint16), True).recoloured(rng)
