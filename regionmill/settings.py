"""Everything that decides an image's proposals, but for the weights."""

from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from regionmill.errors import RegionmillError
from regionmill.methods import DEFAULT_RESOLUTION, METHODS, MIN_RESOLUTION
from regionmill.regions.exif import ORIENTATIONS, Orientation
from regionmill.regions.filters import FilterKeywords, Filters

Superpixels = Literal["both", "fh", "slic"]
SUPERPIXELS = get_args(Superpixels)


class SettingKeywords(FilterKeywords, total=False):
    """The fields of `Settings` but `method` and `top_k`, for annotating `**settings`."""

    resolution: int
    orientation: Orientation
    superpixels: Superpixels
    triplets: int | None
    color_seeds: bool


@dataclass(frozen=True)
class Settings(Filters):
    """The keywords that decide an image's proposals: those below, and those of `Filters`.

    Parameters
    ----------
    method : {"fast", "deep", "gls", "multicue"}
        How to search.
    top_k : int or None
        How many proposals to keep, after the filters. None keeps all.
    resolution : int
        The longest side, in pixels, at which an image is searched. Smaller is cheaper. Larger
        finds smaller things, and enlarges a small image up to twofold.
    orientation : {"upright", "stored"}
        Whether to apply a file's EXIF orientation.
    superpixels : {"both", "fh", "slic"}
        `gls` only: which superpixels to search on.
    triplets : int, optional
        `gls` only: an upper bound on the settings that the global search tries. It stops sooner
        once it has enough regions for `top_k`. 0 is the local search alone.
    color_seeds : bool
        `multicue` only: whether to add seeds of like colour.

    Raises
    ------
    RegionmillError
        If a value is out of range, or belongs to another method.

    Examples
    --------
    >>> regionmill.propose("harbour.jpg", top_k=3000, resolution=1536)
    """

    method: str = "fast"
    top_k: int | None = 1000
    resolution: int = DEFAULT_RESOLUTION
    orientation: str = "upright"
    superpixels: str = "both"
    triplets: int | None = None
    color_seeds: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        choices = {"method": METHODS, "orientation": ORIENTATIONS, "superpixels": SUPERPIXELS}
        for name, allowed in choices.items():
            value = getattr(self, name)
            if value not in tuple(allowed):
                raise RegionmillError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
        for name, least in (("top_k", 1), ("triplets", 0)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= least):
                raise RegionmillError(f"{name} must be a whole number from {least}, not {value!r}")
        self._check_against_method()

    def _check_against_method(self) -> None:
        method = METHODS[self.method]
        resolutions = range(MIN_RESOLUTION, method.max_resolution + 1)
        if not isinstance(self.resolution, int) or self.resolution not in resolutions:
            raise RegionmillError(
                f"resolution must be a whole number from {MIN_RESOLUTION} to "
                f"{method.max_resolution} for {self.method}, not {self.resolution!r}"
            )
        for owner, other in METHODS.items():
            for name in sorted({*other.options} - {*method.options, "resolution"}):
                if getattr(self, name) != getattr(Settings, name):
                    raise RegionmillError(f"{name} is a setting of {owner}, not of {self.method}")
        for name in ("min_predicted_iou", "objects"):
            if name in self.filters and not method.predicts_iou:
                raise RegionmillError(
                    f"{name}: {self.method} predicts no IoU; the other methods do"
                )

    @property
    def options(self) -> dict[str, Any]:
        """The method's own settings, as keywords for its recipe."""
        return {name: getattr(self, name) for name in METHODS[self.method].options}

    def as_dict(self) -> dict[str, Any]:
        """Every setting by name, as a store records them."""
        return asdict(self)
