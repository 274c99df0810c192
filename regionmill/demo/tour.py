"""The whole pipeline on images that need no download."""

import os
import shutil
from importlib.resources import files as package_files
from pathlib import Path

from regionmill.demo.scenes import synthetic_scene
from regionmill.pipeline.run import run
from regionmill.regions import drawing
from regionmill.report.page import write_report
from regionmill.storage import files, images

# Those that scikit-image installs with itself; it fetches its others from the network.
PHOTOS = ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "rocket.jpg")
SCENES = 12

_MARK = "regionmill-demo.txt"
_REMADE = ("photos.zarr", "scenes.zarr", "rle")
_CONTENTS = """\
  report.html    the scenes' recall, and a gallery to point at
  pictures/      each photo's ten best proposals
  photos.zarr    the proposals of photos/, which are scikit-image's samples
  scenes.zarr    the proposals of scenes/, which are synthetic; masks/ holds their truth
  rle/           the photos' proposals as COCO RLE
"""


def demo(folder: str | os.PathLike[str], method: str = "fast") -> None:
    """Propose for sample photos and synthetic scenes in `folder`, and print the scenes' recall."""
    out = Path(files.normalize(folder))
    _prepare(out)

    print(f"{len(PHOTOS)} photos, with `{method}`. The first run also compiles.", flush=True)
    photos = run(out / "photos", out / "photos.zarr", method, coco=out / "rle")
    for key, proposals in zip(photos.store.keys, photos.store, strict=True):
        sheet = drawing.tiles(images.as_pixels(out / "photos" / key), proposals[:10])
        files.write(f"{out}/pictures/{Path(key).stem}.png", drawing.encode(sheet, "PNG"))
    print(f"{photos}\n\n{SCENES} synthetic scenes, which are easier than photos.", flush=True)
    print(run(out / "scenes", out / "scenes.zarr", method, truth=out / "masks"))
    write_report(out / "scenes.zarr", out / "report.html", truth=out / "masks")
    print(f"\nThe output is in {out}\n{_CONTENTS}", end="")


def _prepare(out: Path) -> None:
    """Write the inputs, and clear away an earlier demo's results."""
    with files.refusing(str(out)):
        if files.names(str(out)) and not (out / _MARK).exists():
            raise files.refusal(str(out), "holds something other than a demo; name another folder")
        files.write(str(out / _MARK), f"Made by `regionmill demo`.\n\n{_CONTENTS}".encode())
        for name in _REMADE:
            if (out / name).exists():
                shutil.rmtree(out / name)
    for name in PHOTOS:
        files.write(f"{out}/photos/{name}", (package_files("skimage") / "data" / name).read_bytes())
    for seed in range(SCENES):
        for kind, pixels in zip(("scenes", "masks"), synthetic_scene(seed), strict=True):
            files.write(f"{out}/{kind}/synthetic-{seed:02}.png", drawing.encode(pixels, "PNG"))
