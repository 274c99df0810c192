"""The filters that choose among proposals. This module loads no NumPy, so `--help` is quick."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self, TypedDict

from regionmill.errors import RegionmillError

_SIZES = ("min_area", "max_area", "min_side")
_SHARES = ("min_predicted_iou", "mask_nms", "box_nms", "min_confidence")


class FilterKeywords(TypedDict, total=False):
    """The fields of `Filters`, for annotating `**filters`."""

    min_area: float | None
    max_area: float | None
    min_side: float | None
    min_predicted_iou: float | None
    mask_nms: float | None
    box_nms: float | None
    objects: bool
    min_confidence: float | None


@dataclass(frozen=True, kw_only=True)
class Filters:
    """The keywords that choose which proposals to keep. Limits are inclusive, and None is none.

    Parameters
    ----------
    min_area, max_area : float, optional
        The mask's area in pixels. A value under 1, and a `max_area` of 1, is a share of the image.
    min_side : float, optional
        The shorter side of the box, in pixels.
    min_predicted_iou : float, optional
        The IoU that the mask is expected to have with a real region.
    mask_nms, box_nms : float, optional
        Drop a proposal whose IoU with a better, kept one is above this.
    objects : bool
        Keep only whole, distinct objects, with their confidences as `scores`. The other filters
        then choose among those.
    min_confidence : float, optional
        With `objects`, the least confidence. Raise it for precision, and lower it for recall.

    Raises
    ------
    RegionmillError
        If a value is out of range.

    Examples
    --------
    >>> large = proposals.filter(min_area=0.01, box_nms=0.7)
    """

    min_area: float | None = None
    max_area: float | None = None
    min_side: float | None = None
    min_predicted_iou: float | None = None
    mask_nms: float | None = None
    box_nms: float | None = None
    objects: bool = False
    min_confidence: float | None = None

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Check a user's keywords. Raises `RegionmillError` for an unknown name."""
        names = [field.name for field in fields(cls)]
        unknown = sorted(given.keys() - names)
        if unknown:
            kind = cls.__name__.lower().removesuffix("s")
            raise RegionmillError(f"unknown {kind} {unknown[0]!r}; there are: {', '.join(names)}")
        # NumPy's scalars become plain numbers, which a store can write as JSON.
        return cls(**{k: v.item() if hasattr(v, "item") else v for k, v in given.items()})

    def __post_init__(self) -> None:
        for name in (*_SIZES, *_SHARES):
            value = getattr(self, name)
            top = 1 if name in _SHARES else math.inf
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= top):
                allowed = "from 0 to 1" if top == 1 else "of 0 or more"
                raise RegionmillError(f"{name} must be a number {allowed}, not {value!r}")
        least, most = self.min_area, self.max_area
        if least is not None and most is not None:
            is_pixels_against_share = least >= 1 and most <= 1
            if least > most and not is_pixels_against_share:
                raise RegionmillError(f"min_area {least} is above max_area {most}")
        if not isinstance(self.objects, bool):
            raise RegionmillError(f"objects must be True or False, not {self.objects!r}")
        if self.min_confidence is not None and not self.objects:
            raise RegionmillError("min_confidence chooses among objects: give objects too")

    @property
    def filters(self) -> dict[str, Any]:
        """The filters that are set, as keywords for `Proposals.filter`."""
        names = [name for name in FILTERS if getattr(self, name) is not getattr(Filters, name)]
        return {name: getattr(self, name) for name in names}


FILTERS = tuple(field.name for field in fields(Filters))
