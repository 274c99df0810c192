"""The Berkeley segmentation data: several people's partitions of each photo."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.storage.images import as_pixels


class Segmented(NamedTuple):
    key: str
    pixels: np.ndarray  # RGB uint8 (H, W, 3)
    segmentations: np.ndarray  # uint16 (people, H, W), numbered from 1


def read_bsds(root: str | Path, which: slice = slice(None)) -> list[Segmented]:
    """Read `root/images/X.jpg` with `root/groundTruth/X.mat`; `which` slices them by name."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    paths = sorted(Path(root, "groundTruth").glob("*.mat"))[which]
    if not paths:
        raise RegionmillError(f"{root}: has no groundTruth/*.mat files of the BSDS layout")
    found = []
    for path in paths:
        try:
            people = loadmat(path)["groundTruth"][0]
            segmentations = np.stack([person["Segmentation"][0, 0] for person in people])
        except (OSError, MatReadError, ValueError, KeyError, IndexError) as error:
            raise RegionmillError(f"{path}: not a BSDS ground-truth file ({error})") from None
        pixels = as_pixels(Path(root, "images", f"{path.stem}.jpg"), "stored")
        found.append(Segmented(path.stem, pixels, segmentations.astype(np.uint16)))
    return found
