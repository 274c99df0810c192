"""What a format is given: one image's proposals and names, and the user's options."""

from dataclasses import dataclass
from typing import NamedTuple

from regionmill.regions.proposals import Proposals

Pieces = tuple[bytes, ...]  # the next bytes of each section of a single file
NamedFile = tuple[str, bytes]  # a file of a folder: its name in the folder, and its content


@dataclass(frozen=True, kw_only=True)
class Options:
    """What is the same for every image of an export. See `regionmill.export`."""

    regions: int = 16
    polygons: bool = False
    rle: bool = False
    background: bool = True
    tars: bool = False
    category_id: int | str = 1
    text_ids: bool = False  # whether any image id is text


class Item(NamedTuple):
    """One image to export. A failed one has no proposals."""

    position: int
    key: str
    image_id: int | str
    file_name: str  # relative to the images' root
    name: str  # what the format calls the image, where it goes by name
    proposals: Proposals
    orientation: str  # the frame of `proposals`
    exif: int
    data: bytes  # the image's file, for the formats that hold pixels
