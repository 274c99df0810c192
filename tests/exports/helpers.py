import json
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from regionmill import cli

KEYS = ["a/1.jpg", "a/2.jpg", "a/bad.jpg", "b/1.jpg", 'b/é "x".jpg']
GOOD = [0, 1, 3, 4]


def export(store, out, *flags):
    assert cli.main(["export", store.url, str(out), *map(str, flags)]) == 0
    return out


def decoded(annotations):
    return np.array([coco_mask.decode(entry["segmentation"]) for entry in annotations], bool)


def index_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def written(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def truth_file(path, store, ids):
    """A COCO file whose one object in each image is its second proposal."""
    images, annotations = [], []
    for key, image_id in ids.items():
        found = store[key]
        images.append({"id": image_id, "file_name": key, "height": 37, "width": 53})
        fields = {"id": image_id, "image_id": image_id, "category_id": 7, "iscrowd": 0}
        shape = {"segmentation": found.rles()[1], "area": int(found.areas[1]), "bbox": [0, 0, 1, 1]}
        annotations.append(fields | shape)
    categories = [{"id": 7, "name": "cat"}]
    parts = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    path.write_text(json.dumps(parts))
    return path
