"""Model files: `.npz` archives of plain arrays, never pickles. The shipped ones lie here."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np

from regionmill.errors import RegionmillError
from regionmill.progress import say
from regionmill.storage.files import write
from regionmill.tasks.recipe import Model

FORMAT = 2
LARGEST_MODEL_BYTES = 1 << 29


def shipped(method: str) -> Path:
    return Path(__file__).with_name(f"{method}.npz")


def load_model(method: str, path: str | os.PathLike[str] | None = None) -> Model:
    """Read a model of `method`: the shipped one, or that at `path`."""
    path = shipped(method) if path is None else path
    model = read_model(path)
    if model.method != method:
        raise RegionmillError(
            f"{path}: this is a model for the method {model.method}, not for {method}"
        )
    return model


def read_model(path: str | os.PathLike[str]) -> Model:
    """Read a model of any method and released format. Raises `RegionmillError` for damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_MODEL_BYTES:
                raise ValueError(f"it unpacks to more than {LARGEST_MODEL_BYTES >> 20} MiB")
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        version, kind, digest = (arrays.pop(name).item() for name in ("format", "method", "digest"))
    except OSError as error:
        raise RegionmillError(f"{path}: cannot read the model: {error.strerror or error}") from None
    except Exception as error:  # damage surfaces as any error of zipfile's, zlib's or NumPy's
        raise RegionmillError(f"{path}: damaged, or not a regionmill model ({error})") from None
    if version not in range(1, FORMAT + 1):
        raise RegionmillError(f"{path}: model format {version} needs a newer regionmill")
    model = Model(kind, arrays)
    if model.digest != digest:
        raise RegionmillError(f"{path}: damaged: its arrays do not match its checksum")
    return model


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse, before any training, a path that cannot be written or holds no model to replace."""
    path = Path(path).absolute()
    if path.exists():
        try:
            read_model(path)
        except RegionmillError:
            raise RegionmillError(f"{path}: exists, and is not a model to replace") from None
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise RegionmillError(f"{path}: cannot be written, as {folder} is no writable folder")


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model. An earlier one there is kept as a copy, since its stores may still need it."""
    path = Path(path).absolute()
    earlier_digest = read_model(path).digest if path.exists() else model.digest
    if earlier_digest != model.digest:
        copy = path.with_stem(f"{path.stem}.{earlier_digest[:12]}")
        write(str(copy), path.read_bytes())
        say(f"Kept the earlier model as {copy}")
    buffer = io.BytesIO()
    header = {"format": FORMAT, "method": model.method, "digest": model.digest}
    np.savez_compressed(buffer, **header, **model.arrays)  # type: ignore[arg-type]
    write(str(path), buffer.getvalue())
