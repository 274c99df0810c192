"""Everything that decides an image's proposals, but for the weights."""

from dataclasses import asdict, dataclass, fields
from numbers import Integral
from typing import Any

from regionmill.errors import RegionmillError

METHODS = ("fast", "deep", "gls", "multicue")
ORIENTATIONS = ("upright", "stored")
SUPERPIXELS = ("both", "fh", "slic")
FILTERS = ("min_area", "max_area", "min_side", "min_predicted_iou", "mask_nms", "box_nms")
METHOD_OPTIONS = {"gls": ("superpixels", "triplets"), "multicue": ("color_seeds",)}


@dataclass(frozen=True)
class Settings:
    """top_k: how many proposals to keep, after the filters; None keeps all.
    orientation: "upright" applies a file's EXIF orientation, "stored" does not.
    min_area to box_nms: see `regionmill.regions.filters.Filters`.
    superpixels, triplets: `gls` only. No triplets means local search alone; None, the default.
    color_seeds: `multicue` only.
    """

    method: str = "fast"
    top_k: int | None = 1000
    orientation: str = "upright"
    min_area: float | None = None
    max_area: float | None = None
    min_side: float | None = None
    min_predicted_iou: float | None = None
    mask_nms: float | None = None
    box_nms: float | None = None
    superpixels: str = "both"
    triplets: int | None = None
    color_seeds: bool = True

    @classmethod
    def of(cls, **given: Any) -> "Settings":
        """Settings from a user's keywords, checked."""
        names = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - names):
            raise RegionmillError(f"unknown setting {unknown[0]!r}; there are: {', '.join(names)}")
        # NumPy's scalars become plain numbers, which a store can write as JSON.
        return cls(**{k: v.item() if hasattr(v, "item") else v for k, v in given.items()})

    def __post_init__(self) -> None:
        from regionmill.regions.filters import Filters  # loads Numba, too slow for --help

        Filters(**self.filters)
        choices = {"method": METHODS, "orientation": ORIENTATIONS, "superpixels": SUPERPIXELS}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise RegionmillError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
        for name, least in (("top_k", 1), ("triplets", 0)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= least):
                raise RegionmillError(f"{name} must be a whole number from {least}, not {value!r}")
        for method, names in METHOD_OPTIONS.items():
            for name in names:
                if method != self.method and getattr(self, name) != getattr(Settings, name):
                    raise RegionmillError(f"{name} is a setting of {method}, not of {self.method}")
        if self.method == "gls" and self.min_predicted_iou is not None:
            raise RegionmillError("min_predicted_iou: gls predicts no IoU; the other methods do")

    @property
    def filters(self) -> dict[str, Any]:
        """The filters that are set, as keywords for `Proposals.filter`."""
        return {name: getattr(self, name) for name in FILTERS if getattr(self, name) is not None}

    @property
    def options(self) -> dict[str, Any]:
        """The method's own settings, as keywords for its recipe."""
        return {name: getattr(self, name) for name in METHOD_OPTIONS.get(self.method, ())}

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
