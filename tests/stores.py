"""Make stores and image folders for tests, without a cluster."""

from pathlib import Path

import numpy as np
from PIL import Image

from regionmill.settings import Settings
from regionmill.storage import files
from regionmill.storage.images import BadImage, decode
from regionmill.storage.sources import Origin, Source
from regionmill.storage.store import writer
from regionmill.storage.store.manifest import Manifest
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import Status, image_checksum
from tests.helpers import GridProposer, scene


def write_images(folder, count, size=(24, 32)):
    """A folder of distinct scenes: 000.png, 001.png, ..."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        Image.fromarray(scene(index, size)[0]).save(folder / f"{index:03}.png")
    return folder


def store_of(url, results, keys=None, shard_size=4, skip=(), **settings):
    """A store of Proposals, and of causes of failure. The shards in `skip` stay undone."""
    keys = keys or [f"{index:03}.png" for index in range(len(results))]
    source = Source(Origin("folder", "/nowhere"), keys, np.arange(len(keys)))

    def row(manifest, index):
        if isinstance(results[index], str):
            return writer.Row.failed(Status.BAD, results[index])
        return writer.Row.of(manifest, results[index], 1, (0, 0))

    return _fill(url, source, row, Settings.of(**settings), {}, shard_size, skip, 1)


def store_from(url, source, proposer=None, shard_size=4, skip=(), category_id=1):
    """What `run` makes of a Source, made in this process."""
    proposer = proposer or GridProposer()

    def row(manifest, index):
        data = source.read(index)
        try:
            pixels, exif = decode(data, proposer.settings.orientation)
        except BadImage as error:
            return writer.Row.failed(Status.BAD, str(error))
        return writer.Row.of(manifest, proposer(pixels), exif, image_checksum(data))

    settings, fingerprint = proposer.settings, proposer.fingerprint
    return _fill(url, source, row, settings, fingerprint, shard_size, skip, category_id)


def _fill(url, source, row, settings, fingerprint, shard_size, skip, category_id):
    url = files.normalize(url)
    asked = Manifest.plan(source, shard_size, settings.as_dict(), fingerprint, category_id)
    manifest = writer.create_or_continue(url, asked, source)
    for shard in set(range(manifest.shard_count)) - set(skip):
        rows = [row(manifest, index) for index in manifest.positions(shard)]
        writer.write_shard(url, manifest, shard, rows)
    return Store(url)


def contents(folder):
    """Every file's bytes by relative name, but for the log of the runs."""
    found = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in found.items()
        if path.is_file() and not name.startswith("runs/")
    }
