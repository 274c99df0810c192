"""The formats that are pictures: label maps, and each proposal's crop as a file or in a tar."""

import io
import json
import tarfile
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from regionmill.errors import RegionmillError
from regionmill.regions.crops import mask_in_box
from regionmill.storage import images
from regionmill.storage.exports.items import Item, NamedFile, Options, Pieces

TAR_END = bytes(2 * tarfile.BLOCKSIZE)


def encode(pixels: np.ndarray, extension: str) -> bytes:
    """Return RGB pixels as a PNG file for the extension ".png", and else as a JPEG."""
    if extension == ".png":
        return _png(pixels)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def label_map(item: Item, options: Options) -> Iterator[NamedFile]:
    """Yield an image's partition."""
    yield item.name, _png(item.proposals.partition(options.regions))


def crop_extension(options: Options) -> str:
    return ".jpg" if options.background else ".png"


def crop_files(item: Item, options: Options) -> Iterator[NamedFile]:
    """Yield an image's crops. Each has the item's name, with its rank for the last `*`."""
    before, _, after = item.name.rpartition("*")
    for rank, data in enumerate(_crops(item, options)):
        yield f"{before}{rank}{after}", data


def crop_members(items: Iterable[Item], options: Options) -> Iterator[Pieces]:
    """Yield each crop as two members of a WebDataset tar: its picture and a JSON file."""
    for item in items:
        for rank, data in enumerate(_crops(item, options)):
            about = {
                "key": item.key,
                "image_id": item.image_id,
                "rank": rank,
                "box": item.proposals.boxes[rank].tolist(),
                "score": float(item.proposals.scores[rank]),
            }
            name = f"{item.position:09}_{rank}"  # keys may hold dots, where WebDataset ends a name
            picture = _member(name + crop_extension(options), data)
            yield (picture + _member(f"{name}.json", json.dumps(about).encode()),)


def _crops(item: Item, options: Options) -> Iterator[bytes]:
    """Yield each proposal's file, one at a time: those of a large photo can take gigabytes."""
    proposals = item.proposals
    if not len(proposals):
        return
    pixels = images.load(item.data, item.orientation).pixels
    for rank, box in enumerate(proposals.boxes):
        x0, y0, x1, y1 = box
        part = pixels[y0:y1, x0:x1]
        if options.background:
            yield encode(part, ".jpg")
        else:
            yield _png(part, mask_in_box(proposals.label_map, proposals.bits[rank], box))


def _png(pixels: np.ndarray, mask: np.ndarray | None = None) -> bytes:
    """Return grey or RGB pixels as a PNG file, transparent outside `mask` if there is one."""
    import cv2  # slow to import, but it writes a PNG three times as fast as Pillow

    if mask is not None:  # black as well, for the readers that drop the alpha channel
        pixels = cv2.copyTo(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGRA), mask.view(np.uint8))
    elif pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    is_written, data = cv2.imencode(".png", pixels)
    if not is_written:
        raise RegionmillError(f"a picture of shape {pixels.shape} cannot be written as a PNG")
    return data.tobytes()


def _member(name: str, data: bytes) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = len(data)
    return header.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
