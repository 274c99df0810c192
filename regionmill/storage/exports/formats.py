"""The table of export formats, and the choice of one by the output's name."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.exports import coco, parquet, pickles, pictures, sections, yolo
from regionmill.storage.exports.items import Item, NamedFile, Options, Pieces
from regionmill.storage.exports.sections import Part

_DISK_BLOCK = 4096  # the least that a file takes on most disks


@dataclass(frozen=True, kw_only=True)
class Format:
    """What an export must know of a format before it reads the store."""

    orientation: str = "upright"  # the frame in which its consumers read an image
    options: tuple[str, ...] = ()  # the switches of `Options` that apply to it
    needs_masks: bool = True
    needs_images: bool = False
    lists_failed: bool = False  # whether its consumers need an entry even for a failed image


@dataclass(frozen=True, kw_only=True)
class FolderFormat(Format):
    """A folder with one or more files for each image."""

    name: Callable[[str, Options], str]  # of an image's main file, from its path without extension
    encode: Callable[[Item, Options], Iterator[NamedFile]]  # the main file comes first
    shared_files: Mapping[str, bytes] = field(default_factory=dict)

    def size(self, item: Item, options: Options) -> int:
        """Return about how many bytes an image's files take on a disk."""
        lengths = (len(data) for _, data in self.encode(item, options))
        return sum(math.ceil(length / _DISK_BLOCK) * _DISK_BLOCK for length in lengths)


@dataclass(frozen=True, kw_only=True)
class FileFormat(Format):
    """One file of one or more sections, joined from the pieces that workers encode."""

    kind: str  # of file, as in `_KINDS`
    encode: Callable[[Iterable[Item], Options], Iterator[Pieces]]
    joints: tuple[bytes, ...] = (b"", b"")  # the bytes before, between and after the sections
    separator: bytes = b""  # between two pieces of a section

    def parts(self, items: Iterable[Item], options: Options, scratch: str | None) -> list[Part]:
        """Return some images' part of each section, as a file in `scratch` if there is one."""
        section_count = len(self.joints) - 1
        return sections.gather(self.encode(items, options), section_count, self.separator, scratch)

    def assemble(
        self,
        file: IO[bytes],
        parts: Iterable[Sequence[Part]],
        options: Options,
        scratch: str | None,
    ) -> None:
        """Write the whole file from the results of `parts`, in order."""
        sections.join(file, parts, self.joints, self.separator, scratch)

    def size(self, item: Item, options: Options) -> int:
        """Return about how many bytes an image adds to the file."""
        return sum(sum(map(len, pieces)) for pieces in self.encode([item], options))


class _Parquet(FileFormat):
    """Its pieces are Arrow batches, which the writer compresses into row groups."""

    def assemble(
        self,
        file: IO[bytes],
        parts: Iterable[Sequence[Part]],
        options: Options,
        scratch: str | None,
    ) -> None:
        parquet.assemble(file, parts, options)

    def size(self, item: Item, options: Options) -> int:
        return parquet.size(item, options)


FORMATS: dict[str, FileFormat | FolderFormat] = {
    "coco": FileFormat(
        kind="JSON",
        orientation="stored",
        encode=coco.result_pieces,
        joints=(b"[", b"]\n"),
        separator=coco.SEPARATOR,
    ),
    "coco-dataset": FileFormat(
        kind="JSON",
        options=("polygons",),
        encode=coco.dataset_pieces,
        joints=coco.DATASET_JOINTS,
        separator=coco.SEPARATOR,
    ),
    "yolo": FolderFormat(
        options=("polygons",),
        needs_images=True,
        name=lambda stem, _: yolo.label_name(stem),
        encode=yolo.encode,
        shared_files={"data.yaml": yolo.DATA_FILE},
    ),
    "parquet": _Parquet(kind="Parquet", encode=parquet.encode, options=("rle",), needs_masks=False),
    "crops": FolderFormat(
        options=("background", "tars"),
        needs_masks=False,
        needs_images=True,
        name=lambda stem, options: f"{stem}_*{pictures.crop_extension(options)}",
        encode=pictures.crop_files,
    ),
    "detectron2": FileFormat(
        kind="pickle",
        needs_masks=False,
        lists_failed=True,
        encode=pickles.detectron2_pieces,
        joints=pickles.DETECTRON2_JOINTS,
    ),
    "mmdet": FileFormat(
        kind="pickle",
        needs_masks=False,
        lists_failed=True,
        encode=pickles.mmdet_pieces,
        joints=pickles.MMDET_JOINTS,
    ),
    "sa1b": FolderFormat(name=lambda stem, _: f"{stem}.json", encode=coco.sa1b_file),
    "labelmap": FolderFormat(
        orientation="stored", name=lambda stem, _: f"{stem}.png", encode=pictures.label_map
    ),
}

CROPS_TAR = FileFormat(
    kind="tar",
    options=("background", "tars"),
    needs_masks=False,
    needs_images=True,
    encode=pictures.crop_members,
    joints=(b"", pictures.TAR_END),
)

# What a reader expects of a file with each extension, and the formats that write such a file.
_KINDS = {
    ".json": "JSON",
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".pkl": "pickle",
    ".pickle": "pickle",
    ".tar": "tar",
}
_WRITERS = {
    "JSON": ("coco", "coco-dataset"),
    "Parquet": ("parquet",),
    "pickle": ("detectron2", "mmdet"),
    "tar": ("crops",),
}
_SWITCHES = {
    "polygons": "--polygons",
    "rle": "--rle",
    "background": "--no-background",
    "tars": "--tars",
}
_TABLES = {".arrow", ".csv", ".feather", ".tsv", ".xlsx"}
_NEVER_WRITTEN = {
    *(".h5", ".jsonl", ".mat", ".npy", ".npz", ".pt", ".pth"),
    *(".xml", ".yaml", ".yml", ".zarr", ".jpg", ".png"),
    *(".bz2", ".gz", ".tgz", ".xz", ".zip", ".zst"),
}


def choose(name: str | None, out: str, as_folder: bool) -> tuple[str, FileFormat | FolderFormat]:
    """Return the format called `name`, or else the one that the name `out` implies.

    Raises if the format writes one file, but `out` has the extension of another kind, or was typed
    `as_folder`, with a slash at its end.
    """
    extension = files.extension(out)
    kind = _KINDS.get(extension)
    if name is None:
        if kind == "pickle":
            raise files.refusal(out, "for a pickle, give --format detectron2 or --format mmdet")
        name = _WRITERS[kind or "JSON"][0]
    if name not in FORMATS:
        raise RegionmillError(f"format must be one of {', '.join(FORMATS)}, not {name!r}")

    chosen = CROPS_TAR if (name, kind) == ("crops", "tar") else FORMATS[name]
    if isinstance(chosen, FileFormat):
        if as_folder:
            folders = [key for key, other in FORMATS.items() if isinstance(other, FolderFormat)]
            raise files.refusal(
                out,
                f"names a folder, but --format {name} writes one file: name a file, or give "
                f"--format as one of {', '.join(folders)}",
            )
        written = f"--format {name} writes a {chosen.kind} file, not a {extension} file"
        if kind is not None and kind != chosen.kind:
            others = " or ".join(_WRITERS[kind])
            raise files.refusal(out, f"{written}: choose another name, or --format {others}")
        if extension in _TABLES:
            raise files.refusal(out, f"{written}: for a table, give a name that ends in .parquet")
        if extension in _NEVER_WRITTEN:
            raise files.refusal(out, f"{written}: choose another name or --format")
    return name, chosen


def check_options(name: str, options: Options) -> None:
    """Raise if a switch is set that the format would ignore."""
    for switch, flag in _SWITCHES.items():
        is_set = getattr(options, switch) != getattr(Options, switch)
        if is_set and switch not in FORMATS[name].options:
            owner = next(other for other in FORMATS if switch in FORMATS[other].options)
            raise RegionmillError(f"{flag} is for --format {owner}, not {name}")
