"""The same generated scenes, written in each layout that users bring."""

import io
import json
import tarfile
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image
from pycocotools import mask as mask_api

from tests.helpers import scene

SIZE = (48, 64)
CLASSES = ("disc", "box")


def file_bytes(pixels, file_format="PNG", orientation=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def put(path, content):
    """Write bytes, text, JSON or a PNG, and the folders above it."""
    if isinstance(content, np.ndarray | Image.Image):
        content = file_bytes(content)
    elif isinstance(content, dict | list):
        content = json.dumps(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tar_bytes(members, **options):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", **options) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = (
                len(data),
                1.5,
            )  # a fraction needs a pax header, as in img2dataset
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def rle(mask):
    encoded = mask_api.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def tight_box(mask):
    rows, cols = np.nonzero(mask)
    return [int(cols.min()), int(rows.min()), int(cols.max()) + 1, int(rows.max()) + 1]


def xml(objects, size=SIZE):
    """VOC's XML for (name, difficult, half-open box) triples."""
    entries = "".join(
        f"<object><name>{escape(name)}</name><difficult>{int(difficult)}</difficult><bndbox>"
        f"<xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        "</bndbox></object>\n"
        for name, difficult, (x0, y0, x1, y1) in objects
    )
    sides = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return f"<annotation>\n{sides}\n{entries}</annotation>\n"


def write_voc(root, count=4, classes=CLASSES):
    """Scenes s0, s1, ... The box of each is difficult, and the top two rows are void."""
    for index in range(count):
        pixels, instances = scene(index, SIZE)
        objects = [(name, k == 2, tight_box(instances == k)) for k, name in enumerate(classes, 1)]
        instances[:2] = 255
        mask = Image.fromarray(instances)
        mask.putpalette(bytes(range(256)) * 3)
        put(root / f"JPEGImages/s{index}.jpg", file_bytes(pixels, "JPEG"))
        put(root / f"SegmentationObject/s{index}.png", mask)
        put(root / f"Annotations/s{index}.xml", xml(objects))
    put(root / "ImageSets/Segmentation/val.txt", "".join(f"s{i}\n" for i in range(count))[3:])
    put(root / "ImageSets/Main/all.txt", "".join(f"s{i}\n" for i in reversed(range(count))))
    return root


def write_coco(root, count=4):
    """Scenes with the ids 90, 80, ..., each with two objects and a crowd."""
    content = {"images": [], "annotations": []}
    content["categories"] = [{"id": 5 + k, "name": name} for k, name in enumerate(CLASSES)]
    for index in range(count):
        pixels, instances = scene(index, SIZE)
        put(root / f"val/s{index}.jpg", file_bytes(pixels, "JPEG"))
        image = {"id": 90 - 10 * index, "file_name": f"s{index}.jpg"}
        content["images"].append(image | {"height": SIZE[0], "width": SIZE[1]})
        for instance in (1, 2, 0):
            mask = instances == instance
            entry = {"id": len(content["annotations"]) + 1, "image_id": image["id"]}
            entry |= {"category_id": 4 + (instance or 1), "iscrowd": int(instance == 0)}
            entry |= {"segmentation": rle(mask), "area": int(mask.sum())}
            content["annotations"].append(entry | {"bbox": mask_api.toBbox(rle(mask)).tolist()})
    return put(root / "annotations/instances_val.json", content)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    return put(path, content)
