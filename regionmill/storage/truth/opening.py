"""Tell what kind of truth a user named, and have its format's module list it."""

from __future__ import annotations

from dataclasses import replace

from regionmill.errors import RegionmillError
from regionmill.regions.exif import ORIENTATIONS, Orientation
from regionmill.storage import files, images, voc
from regionmill.storage.files import Location
from regionmill.storage.sources.passed_over import ARCHIVE_KINDS, COMPRESSED
from regionmill.storage.truth import from_coco, from_masks, from_sa1b, from_voc
from regionmill.storage.truth.labels import Truth

_NOT_COCO = {".xml", ".txt", ".csv", *ARCHIVE_KINDS, *COMPRESSED, *images.EXTENSIONS}


def open_truth(
    location: Location,
    *,
    split: str | None = None,
    keep_crowds: bool = False,
    truth_orientation: Orientation | None = None,
) -> Truth:
    """List the labelled images at a path or URL.

    Parameters
    ----------
    location : path or URL
        A VOC root, a COCO file, or a folder of masks, of SA-1B's files or of XML boxes.
    split : str, optional
        Which of a VOC root's images.
    keep_crowds : bool
        Count annotations that are marked `iscrowd` as objects.
    truth_orientation : {"upright", "stored"}, optional
        The frame in which the labels were drawn, for photos whose size cannot tell.

    Raises
    ------
    RegionmillError
        If there is no truth, it is malformed, or the split does not apply to it.
    """
    if truth_orientation not in (None, *ORIENTATIONS):
        raise RegionmillError(f"truth_orientation is upright or stored, not {truth_orientation!r}")
    url = files.normalize(location)
    is_folder = files.is_folder(url)
    if is_folder and voc.has_labels(url):
        truth = from_voc.list_root(url, split)
    elif split is not None:
        raise voc.no_splits(split, url)
    elif is_folder:
        truth = _list_folder(url)
    elif files.extension(url) in _NOT_COCO:
        cause = "truth is a COCO file, or a folder: name that, unpacked if need be"
        raise files.refusal(url, cause)
    else:
        truth = from_coco.list_file(url, keep_crowds)
    if not truth.names:
        expected = "a VOC root, a COCO file, or a folder of masks, of SA-1B's files or of XML"
        raise files.refusal(url, f"no truth found: expected {expected}")
    return replace(truth, orientation=truth_orientation or truth.orientation)


def _list_folder(root: str) -> Truth:
    """List XML files, or else SA-1B's, or else masks. Pictures beside the first two are photos."""
    found = files.walk(root, {".xml", ".json", *images.EXTENSIONS})
    xmls = [name for name in found if files.extension(name) == ".xml"]
    if xmls:
        return from_voc.list_xml_folder(root, xmls)
    json_files = [name for name in found if files.extension(name) == ".json"]
    example = from_sa1b.first_in_form(root, json_files)
    if example is not None:
        return from_sa1b.list_folder(root, json_files, example)
    pictures = [name for name in found if files.extension(name) != ".json"]
    if json_files and not any(map(from_masks.is_lossless, pictures)):
        cause = f"{json_files[0]} is not in SA-1B's form; if it is a COCO file, name it itself"
        raise files.refusal(root, f"no truth found: {cause}, and else export the labels as COCO")
    return from_masks.list_folder(root, pictures)
