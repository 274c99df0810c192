"""The figures that `evaluate` returns, as typed dictionaries."""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

Kind = Literal["mask", "box"]
KINDS: tuple[Kind, ...] = ("mask", "box")


class Recall(TypedDict):
    """Figures of each object's best IoU among its image's top proposals."""

    abo: float
    recall50: float
    recall70: float
    ar: float


class Detection(TypedDict):
    """Figures for which each object is matched with one proposal, as COCOeval matches them."""

    precision: float
    recall: float
    f1: float
    ap: float
    ap50: float
    ap75: float


class Group(TypedDict):
    """The recall of some objects, under "10", "100", "1000" and "all" proposals an image."""

    objects: int
    mask: NotRequired[dict[str, Recall]]
    box: dict[str, Recall]


class Evaluation(Group):
    """What `regionmill.evaluate` returns: a dictionary, as `evaluate --json` prints it.

    Attributes
    ----------
    objects, images : int
        How many were scored. Failed images are among them.
    proposals_per_image : float
    mask, box : dict
        `abo`, `recall50`, `recall70` and `ar`, under "10", "100", "1000" and "all" proposals an
        image. `mask` is absent if the truth or the results have boxes only.
    by_size, by_class : dict
        `objects`, `mask` and `box` for "small", "medium" and "large", and for each class.
    detection : dict
        Under "mask" and "box": `precision`, `recall` and `f1` of all the proposals at IoU 0.5,
        and COCOeval's class-agnostic `ap`, `ap50` and `ap75` of each image's top 100.
    failed_images, images_without_results : int
        Images whose objects count as missed.
    images_without_truth, truth_without_images : int
        What was left out for lack of a partner.
    difficult_skipped, crowds_skipped, stuff_skipped, shapeless_skipped : int
        Annotations that were not counted as objects.
    objects_without_masks, results_without_masks : int
        Boxes beside masks. Such an object is in the box figures only, and such a result finds no
        mask.
    assumed_upright, assumed_stored : int
        Photos that are turned by half or mirrored, whose labels clearly fit only that frame.

    Examples
    --------
    >>> figures = regionmill.evaluate("out.zarr", "masks", objects=True)
    >>> figures["mask"]["100"]["abo"], figures["detection"]["mask"]["f1"]
    """

    images: int
    proposals_per_image: float
    by_size: dict[str, Group]
    by_class: dict[str, Group]
    detection: dict[Kind, Detection]
    failed_images: int
    images_without_results: int
    images_without_truth: int
    truth_without_images: int
    difficult_skipped: int
    crowds_skipped: int
    stuff_skipped: int
    shapeless_skipped: int
    objects_without_masks: int
    results_without_masks: int
    assumed_upright: int
    assumed_stored: int


# The counts that are worth a line of their own when they are not zero.
NOTES = {
    "failed_images": "failed images, whose objects count as missed",
    "images_without_results": "images without results, whose objects count as missed",
    "images_without_truth": "images without truth, left out",
    "truth_without_images": "truth without an image, left out",
    "difficult_skipped": "difficult objects, left out",
    "crowds_skipped": "crowds, left out (--keep-crowds counts them as objects)",
    "stuff_skipped": "panoptic segments of stuff, left out",
    "shapeless_skipped": "annotations with neither a mask nor a box, left out",
    "objects_without_masks": "objects with a box only, left out of the mask figures",
    "results_without_masks": "results with a box only, which find no mask",
    "assumed_upright": "photos with an EXIF orientation, whose labels fit the upright picture",
    "assumed_stored": "photos with an EXIF orientation, whose labels fit the stored pixels",
}
