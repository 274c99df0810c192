"""The table of export formats, and the choice of one by the output's name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.exports import coco, parquet, pickles, pictures, sections, yolo
from regionmill.storage.exports.items import Item, Options
from regionmill.storage.exports.sections import Part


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
    encode: Callable[[Item, Options], dict[str, bytes]]
    shared_files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FileFormat(Format):
    """One file, made from the parts that workers encode."""

    kind: str  # of file, as in `_KINDS`

    def encode(self, items: Iterable[Item], options: Options, scratch: str | None) -> list[Part]:
        """Return some images' parts, as files in `scratch` if there is one."""
        raise NotImplementedError

    def assemble(
        self,
        file: IO[bytes],
        parts: Iterable[Sequence[Part]],
        options: Options,
        scratch: str | None,
    ) -> None:
        """Write the whole file from the results of `encode`, in order."""
        raise NotImplementedError

    def size(self, item: Item, options: Options) -> int:
        """Return about how many bytes an image adds to the file."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class _Sections(FileFormat):
    pieces: Callable[[Item, Options], tuple[bytes, ...]]  # an image's piece of each section
    joints: tuple[bytes, ...]  # the bytes before, between and after the sections
    separator: bytes = b""

    def encode(self, items: Iterable[Item], options: Options, scratch: str | None) -> list[Part]:
        pieces = (self.pieces(item, options) for item in items)
        return sections.gather(pieces, len(self.joints) - 1, self.separator, scratch)

    def assemble(
        self,
        file: IO[bytes],
        parts: Iterable[Sequence[Part]],
        options: Options,
        scratch: str | None,
    ) -> None:
        sections.join(file, parts, self.joints, self.separator, scratch)

    def size(self, item: Item, options: Options) -> int:
        return sum(map(len, self.pieces(item, options)))


class _Parquet(FileFormat):
    def encode(self, items: Iterable[Item], options: Options, scratch: str | None) -> list[Part]:
        return sections.gather(parquet.encode(items, options), 1, b"", scratch)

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


_DATASET_START = b'{"info":{},"licenses":[],"categories":[%b],\n' % coco.entries([coco.CATEGORY])

FORMATS: dict[str, FileFormat | FolderFormat] = {
    "coco": _Sections(
        kind="JSON",
        orientation="stored",
        pieces=coco.result_pieces,
        joints=(b"[", b"]\n"),
        separator=coco.SEPARATOR,
    ),
    "coco-dataset": _Sections(
        kind="JSON",
        options=("polygons",),
        pieces=coco.dataset_pieces,
        joints=(_DATASET_START + b'"annotations":[', b'],\n"images":[', b"]}\n"),
        separator=coco.SEPARATOR,
    ),
    "yolo": FolderFormat(
        options=("polygons",),
        needs_images=True,
        name=lambda stem, _: yolo.label_name(stem),
        encode=yolo.encode,
        shared_files={"data.yaml": yolo.DATA_FILE},
    ),
    "parquet": _Parquet(kind="Parquet", options=("rle",), needs_masks=False),
    "crops": FolderFormat(
        options=("background", "tars"),
        needs_masks=False,
        needs_images=True,
        name=lambda stem, options: f"{stem}_*{pictures.crop_extension(options)}",
        encode=pictures.crop_files,
    ),
    "detectron2": _Sections(
        kind="pickle",
        needs_masks=False,
        lists_failed=True,
        pieces=pickles.detectron2_pieces,
        joints=pickles.DETECTRON2_JOINTS,
    ),
    "mmdet": _Sections(
        kind="pickle",
        needs_masks=False,
        lists_failed=True,
        pieces=pickles.mmdet_pieces,
        joints=pickles.MMDET_JOINTS,
    ),
    "sa1b": FolderFormat(name=lambda stem, _: f"{stem}.json", encode=coco.sa1b_file),
    "labelmap": FolderFormat(
        orientation="stored", name=lambda stem, _: f"{stem}.png", encode=pictures.label_map
    ),
}

CROPS_TAR = _Sections(
    kind="tar",
    options=("background", "tars"),
    needs_masks=False,
    needs_images=True,
    pieces=pictures.crop_members,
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
_NEVER_WRITTEN = {
    *(".arrow", ".csv", ".feather", ".h5", ".jsonl", ".mat", ".npy", ".npz", ".pt", ".pth"),
    *(".tsv", ".xlsx", ".xml", ".yaml", ".yml", ".zarr", ".jpg", ".png"),
    *(".bz2", ".gz", ".tgz", ".xz", ".zip", ".zst"),
}


def choose(name: str | None, out: str) -> tuple[str, FileFormat | FolderFormat]:
    """Return the format called `name`, or else the one that the name `out` implies.

    Raises if `out` has the extension of another kind of file than the format writes.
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
        written = f"--format {name} writes a {chosen.kind} file, not a {extension} file"
        if kind is not None and kind != chosen.kind:
            others = " or ".join(_WRITERS[kind])
            raise files.refusal(out, f"{written}: choose another name, or --format {others}")
        if extension in _NEVER_WRITTEN:
            raise files.refusal(out, f"{written}: choose another name or --format")
    return name, chosen


def check_options(name: str, options: Options) -> None:
    """Raise if a switch is set that the format would ignore."""
    for switch in ("polygons", "rle", "background", "tars"):
        is_set = getattr(options, switch) != getattr(Options, switch)
        if is_set and switch not in FORMATS[name].options:
            owner = next(other for other in FORMATS if switch in FORMATS[other].options)
            flag = "no-background" if switch == "background" else switch
            raise RegionmillError(f"--{flag} is for --format {owner}, not {name}")
