"""WebDataset's convention: the files of one sample share their name up to its first dot."""

import posixpath
from collections import defaultdict

from regionmill.storage.sources.passed_over import names_an_annotation

_CLASS_FIELDS = ("output.cls", "label.cls", "target.cls", "class.cls")


def labelled_name(cls_file: str) -> str:
    """Return what a `.cls` labels: the sample for `s0.output.cls`, else its name up to `.cls`."""
    sample, field = _sample_and_field(cls_file)
    return sample if field in _CLASS_FIELDS else posixpath.splitext(cls_file)[0]


def label_of(image: str, labels: dict[str, str]) -> str | None:
    """Return an image's own label, or else its sample's. `labels` go by `labelled_name`."""
    if not labels:
        return None
    stem, _ = posixpath.splitext(image)
    sample, _ = _sample_and_field(image)
    return labels.get(stem) or labels.get(sample)


def annotations(keys: list[str]) -> set[str]:
    """Return the pictures that annotate a photo of the same sample.

    Either their field says so, as in `s0.seg.png`, or each JPEG has a PNG with that field.
    """
    samples_by_field = defaultdict(set)
    for sample, field in map(_sample_and_field, keys):
        samples_by_field[field].add(sample)
    with_jpeg = samples_by_field["jpg"] | samples_by_field["jpeg"]

    annotation_fields = set()
    with_photo = set()
    for field, samples in samples_by_field.items():
        is_field = field[:1].isalpha()  # `2024.02.mask.jpg` is only a name with dots in it
        is_beside_each_jpeg = field.endswith("png") and samples == with_jpeg
        if is_field and (names_an_annotation(field) or is_beside_each_jpeg):
            annotation_fields.add(field)
        else:
            with_photo |= samples

    found = set()
    for key in keys if annotation_fields else ():
        sample, field = _sample_and_field(key)
        if field in annotation_fields and sample in with_photo:
            found.add(key)
    return found


def _sample_and_field(name: str) -> tuple[str, str]:
    """Split `a/s0.seg.png` into `a/s0` and `seg.png`."""
    folder, slash, file_name = name.rpartition("/")
    stem, _, field = file_name.partition(".")
    return folder + slash + stem, field.lower()
