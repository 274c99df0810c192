"""List the images of a labelled data set: a VOC root or a COCO file."""

import posixpath
import re
from collections import Counter

import numpy as np

from regionmill.storage import coco, files, images, voc
from regionmill.storage.sources.origin import Origin
from regionmill.storage.sources.passed_over import PassedOver
from regionmill.storage.sources.path_list import any_exists, spread
from regionmill.storage.sources.source import Source

# The folders beside `JPEGImages` that hold masks, in VOC's layout and in those modelled on it.
_VOC_MASK_FOLDER = re.compile(r"(?:^|(?<=/))(?:Segmentation|Annotations)\w*/")


def list_voc(root: str, split: str | None, folder: str | None, passed_over: PassedOver) -> Source:
    """List a VOC root's images by their stems: those of a split, or all."""
    folder = folder or f"{root}/JPEGImages"
    found = []
    for name in sorted(name for name, _ in passed_over.scan(folder)):
        if files.extension(name) in images.EXTENSIONS:
            found.append(posixpath.splitext(name))
        else:
            passed_over.add(name, "an archive among a VOC root's images")
    suffixes = [suffix for suffix, _ in Counter(suffix for _, suffix in found).most_common()]
    stems = [stem for stem, _ in found]
    keys = stems if split is None else voc.read_split(root, split, set(stems)).stems
    if keys and set(stems).isdisjoint(keys):
        raise files.refusal(folder, f"holds no image of the split {split}, such as {keys[0]}")
    return Source.numbered(Origin("voc", folder, suffixes), keys)


def without_voc_masks(source: Source, passed_over: PassedOver) -> Source:
    """Leave out the masks of any VOC root that lies within a folder or an archive."""
    roots = {key.partition("JPEGImages/")[0] for key in source.keys if "JPEGImages/" in key}
    if not roots:
        return source
    kept = []
    for position, key in enumerate(source.keys):
        if any(key[: folder.start()] in roots for folder in _VOC_MASK_FOLDER.finditer(key)):
            passed_over.add(key, "a mask of the photos in JPEGImages")
        else:
            kept.append(position)
    return source[kept].renumbered()


def list_coco(url: str, folder: str | None) -> Source:
    """List a COCO file's images, with their ids."""
    dataset = coco.read_dataset(url, annotations=False)
    names = [image.file_name for image in dataset.images]
    root, keys = _locate(url, names, folder)
    given_ids = [image.id for image in dataset.images]
    are_numbers = all(isinstance(image_id, int) for image_id in given_ids)
    return Source(
        Origin("coco", root),
        keys,
        np.array(given_ids if are_numbers else range(len(keys)), np.int64),
        category_id=coco.least_category(dataset.categories),
        given_ids=given_ids,
    )


def _locate(url: str, names: list[str], folder: str | None) -> tuple[str, list[str]]:
    """Return the folder of a COCO file's images, and their names within it.

    Labelling tools often write the folders in which they kept an image, and export it without
    them. So if the names lead nowhere, their leading folders are dropped, one at a time.
    """
    folders = [folder] if folder else _usual_folders(url)
    roots = [root for root in folders if not files.can_list(root) or files.is_folder(root)]

    probes = spread(names)
    depth = max(len(_parts(name)) for name in probes)
    for kept in (None, *range(depth - 1, 0, -1)):
        for root in roots:
            if any_exists(Origin("coco", root), [_last_parts(name, kept) for name in probes]):
                return root, [_last_parts(name, kept) for name in names]
    cause = f"its images, such as {names[0]!r}, are not in {folders[0]}"
    raise files.refusal(url, f"{cause}; name their folder with --images")


def _usual_folders(url: str) -> list[str]:
    """Return where data sets and labelling tools put a COCO file's images, the likeliest first."""
    here, file_name = posixpath.split(url)
    above, stem = posixpath.dirname(here), posixpath.splitext(file_name)[0]
    split = stem.split("_", 1)[-1]  # instances_val2017.json: val2017
    last_word = stem.rpartition("_")[2]  # person_keypoints_val2017.json: val2017
    by_tools = [here, f"{here}/images", f"{here}/data"]
    by_tools += [f"{above}/images/{split}", f"{above}/images"]
    if posixpath.basename(here) == "annotations":
        return [f"{above}/{split}", *by_tools, above, f"{above}/{last_word}"]
    return [*by_tools, f"{here}/JPEGImages", f"{here}/{last_word}"]


def _parts(name: str) -> list[str]:
    return name.replace("\\", "/").split("/")


def _last_parts(name: str, count: int | None) -> str:
    """Return the last `count` parts of a path, or for None the path as it is."""
    return name if count is None else "/".join(_parts(name)[-count:])
