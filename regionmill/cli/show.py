"""Draw an image's top proposals to a PNG.

regionmill show photo.jpg --method deep
regionmill show photo.jpg --objects
regionmill show out.zarr n01440764/a.JPEG --grid
"""

import argparse
import io
import os
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from regionmill.cli import options
from regionmill.errors import RegionmillError

if TYPE_CHECKING:
    import numpy as np

    from regionmill.report.viewing import View

DEFAULT_COUNT, MAX_COUNT = 10, 300
_SUFFIX = ".proposals.png"
_MARK = "regionmill show"  # in a picture's Software field


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="IMAGE|STORE", help="an image to propose for, or a store")
    add("key", metavar="KEY", nargs="?", help="in a store: the image's key, or its position")
    add("-o", "--out", metavar="PNG", help="default: NAME.proposals.png, in this folder")
    add("--grid", action="store_true", help="give each proposal a tile of its own")
    add("--boxes", action="store_true", help="draw the boxes too")
    add("--images", metavar="DIR", help="where a store's images are now, if they have moved")
    options.add_filters(parser, top_k=f"{DEFAULT_COUNT}, or all with --objects")
    options.add_method(parser)


def main(args: argparse.Namespace) -> int:
    from regionmill.regions import drawing
    from regionmill.storage import files

    given = options.given(args)
    settings = given if given.get("objects") else {"top_k": DEFAULT_COUNT} | given
    target = files.normalize(args.target)
    read = _from_store if args.key is not None or files.is_folder(target) else _from_image
    url, (pixels, proposals) = read(args, settings)
    # Objects hardly overlap, so one picture holds any number of them.
    if len(proposals) > MAX_COUNT and (args.grid or not given.get("objects")):
        cause = f"a picture holds at most {MAX_COUNT} proposals, and these are {len(proposals):,}"
        raise RegionmillError(f"{cause}; give a lower --top-k")
    out = args.out or f"{PurePosixPath(url if args.key is None else args.key).stem}{_SUFFIX}"
    if files.extension(out) != ".png":
        raise files.refusal(out, "the picture is a PNG, so end its name with .png")
    if os.path.realpath(files.normalize(out)) == os.path.realpath(url):
        raise files.refusal(out, "is the image itself; name another file")
    _check_replaceable(files.normalize(out))
    draw = drawing.tiles if args.grid else drawing.overlay
    picture = draw(pixels, proposals, boxes=args.boxes)
    files.write(files.normalize(out), _marked_png(picture))
    drawn = "objects" if given.get("objects") else "proposals"
    print(f"{files.redact(out)}: the top {len(proposals):,} {drawn}")
    return 0


def _check_replaceable(url: str) -> None:
    """Refuse to replace a file, unless its name or its content shows that this command drew it."""
    from regionmill.storage import files

    with files.refusing(url):
        is_taken = not url.endswith(_SUFFIX) and files.exists(url)
        if is_taken and _MARK.encode() not in files.read(url, 0, 256):
            raise files.refusal(url, "was not drawn by this command: remove it, or name another")


def _marked_png(picture: "np.ndarray") -> bytes:
    from PIL import Image, PngImagePlugin

    fields, file = PngImagePlugin.PngInfo(), io.BytesIO()
    fields.add_text("Software", _MARK)
    Image.fromarray(picture).save(file, "PNG", pnginfo=fields, compress_level=3)
    return file.getvalue()


def _from_image(args: argparse.Namespace, settings: dict[str, Any]) -> tuple[str, "View"]:
    """Propose for an image. Return its URL, and it with its proposals."""
    from regionmill.proposer import propose
    from regionmill.regions.drawing import drawn_side
    from regionmill.report.viewing import View, pixels_to_draw
    from regionmill.storage import files

    proposals = propose(args.target, **settings)
    orientation = settings.get("orientation", "upright")
    pixels = pixels_to_draw(args.target, orientation, drawn_side(proposals))
    return files.normalize(args.target), View(pixels, proposals)


def _from_store(args: argparse.Namespace, settings: dict[str, Any]) -> tuple[str, "View"]:
    """Read an image of a store. Return its URL, and it with its proposals."""
    from regionmill.regions.filters import FILTERS
    from regionmill.report.viewing import view
    from regionmill.storage.store.reader import Store
    from regionmill.storage.store.selection import Selection

    store = Store(args.target, args.images)
    if args.key is None and len(store) > 1:
        raise RegionmillError(f"name an image of the store too, such as {store.keys[0]}")
    key = store.keys[0] if args.key is None else args.key
    orientation = settings.pop("orientation", "upright")
    top_k = settings.pop("top_k", None)
    unused = sorted(settings.keys() - set(FILTERS))
    if unused:
        raise RegionmillError(f"--{unused[0].replace('_', '-')} is for an image, not for a store")
    by_position = key.isdecimal() and key not in store and int(key) < len(store)
    image = store.image(int(key) if by_position else key)
    selection = Selection.of(store, top_k, settings, orientation)
    return store.origin.url(image.entry.key), view(image, selection)
