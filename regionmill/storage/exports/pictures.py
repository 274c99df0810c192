"""The formats that are pictures: label maps, and each proposal's crop as a file or in a tar."""

import io
import json
import tarfile
from collections.abc import Iterator

import numpy as np
from PIL import Image

from regionmill.regions.crops import crop, mask_in_box
from regionmill.storage import images
from regionmill.storage.exports.items import Item, Options

TAR_END = bytes(2 * tarfile.BLOCKSIZE)


def encode(pixels: np.ndarray, extension: str) -> bytes:
    """The bytes of a PNG file for the extension ".png", and else of a JPEG."""
    file = io.BytesIO()
    if extension == ".png":
        Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    else:
        Image.fromarray(pixels).save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def label_map(item: Item, options: Options) -> dict[str, bytes]:
    """An image's partition, by file name."""
    return {item.name: encode(item.proposals.partition(options.regions), ".png")}


def crop_extension(options: Options) -> str:
    return ".jpg" if options.background else ".png"


def crop_files(item: Item, options: Options) -> dict[str, bytes]:
    """An image's crops by file name: the item's name, with each one's rank for its last `*`."""
    before, _, after = item.name.rpartition("*")
    return {f"{before}{rank}{after}": data for rank, data in enumerate(_crops(item, options))}


def crop_members(item: Item, options: Options) -> tuple[bytes]:
    """An image's crops as the members of a WebDataset tar: a picture and a JSON file for each."""
    members = []
    for rank, data in enumerate(_crops(item, options)):
        about = {
            "key": item.key,
            "image_id": item.image_id,
            "rank": rank,
            "box": item.proposals.boxes[rank].tolist(),
            "score": float(item.proposals.scores[rank]),
        }
        name = f"{item.position:09}_{rank}"  # keys may hold dots, where WebDataset ends a name
        members.append(_member(name + crop_extension(options), data))
        members.append(_member(f"{name}.json", json.dumps(about).encode()))
    return (b"".join(members),)


def _crops(item: Item, options: Options) -> Iterator[bytes]:
    proposals = item.proposals
    if not len(proposals):
        return
    pixels = images.decode(item.data, item.orientation).pixels
    for rank, box in enumerate(proposals.boxes):
        if options.background:
            picture = crop(pixels, box)
        else:  # black as well as transparent, for the readers that drop the alpha channel
            mask = mask_in_box(proposals.label_map, proposals.bits[rank], box)
            picture = np.dstack([crop(pixels, box, mask), mask * np.uint8(255)])
        yield encode(picture, crop_extension(options))


def _member(name: str, data: bytes) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = len(data)
    return header.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
