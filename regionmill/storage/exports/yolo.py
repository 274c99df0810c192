"""A data set for Ultralytics' segmentation models: images, labels and a data file.

The images are copies. Ultralytics saves over any JPEG that it takes for damaged, and through a
link it would do that to the user's original.
"""

from collections.abc import Iterator

from regionmill.storage import files, images
from regionmill.storage.exports import pictures
from regionmill.storage.exports.items import Item, NamedFile, Options

DATA_FILE = b"""\
# Model-labelled objects from regionmill. Paths are relative to this file.
train: images/train
val: images/train  # Ultralytics needs one: name held-out images here to measure a model
names:
  0: object
"""

_IMAGES, _LABELS = "images/train/", "labels/train/"
_LOSSLESS = {".png", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"}
_JPEG, _PNG = b"\xff\xd8", b"\x89PNG"
_JPEG_END = b"\xff\xd9"
_MAX_NAME_BYTES = 240  # most disks allow 255
_PNG_DEPTH = 24  # the offset in a PNG file of its bits per channel


def label_name(stem: str) -> str:
    """Return the label file of the image whose path without its extension is `stem`.

    Its folders become part of its name, since some readers look into no subfolder.
    """
    name = stem.replace("/", "_").encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
    return f"{_LABELS}{name.lstrip('.')}.txt"


def image_name(label: str, file_name: str) -> str:
    """The copy of the image `file_name` that goes with a label file."""
    extension = files.extension(file_name)
    if extension != ".jpeg":
        extension = ".png" if extension in _LOSSLESS else ".jpg"
    return _IMAGES + label.removeprefix(_LABELS).removesuffix(".txt") + extension


def encode(item: Item, _options: Options) -> Iterator[NamedFile]:
    """Yield an image's label file and its copy."""
    yield item.name, _labels(item)
    copy = image_name(item.name, item.file_name)
    yield copy, _plain_file(item, files.extension(copy))


def _labels(item: Item) -> bytes:
    """A line for each proposal: the class 0, then x and y of each vertex, from 0 to 1."""
    from regionmill.regions.polygons import joined_polygon  # loads OpenCV

    proposals = item.proposals
    height, width = proposals.size
    lines = []
    for bits, box in zip(proposals.bits, proposals.boxes, strict=True):
        shares = joined_polygon(proposals.label_map, bits, box) / (width, height)
        numbers = [f"{share:.6f}" for share in shares.clip(0, 1).ravel().tolist()]
        lines.append(f"0 {' '.join(numbers)}\n")
    return "".join(lines).encode()


def _plain_file(item: Item, extension: str) -> bytes:
    """The image as an 8-bit file without an orientation, which every reader sees alike."""
    if extension == ".png":
        is_plain = item.data.startswith(_PNG) and item.data[_PNG_DEPTH] == 8
    else:
        is_plain = item.data.startswith(_JPEG)
    if is_plain and item.exif == 1:
        with images.opened(item.data) as picture:
            if picture.mode in ("RGB", "L"):
                return _with_end(item.data)
    return pictures.encode(images.load(item.data, item.orientation).pixels, extension)


def _with_end(data: bytes) -> bytes:
    """Repeat a JPEG's end marker after any trailing data, or Ultralytics would save it anew."""
    if data.startswith(_JPEG) and not data.endswith(_JPEG_END):
        return data + _JPEG_END
    return data
