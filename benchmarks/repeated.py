"""A store of any size in seconds: one shard of real proposals, linked again and again.

Every entry has a key of its own and is read as in a real store, but the links share their bytes, so
reads come from the page cache. So do those of the images that they are compared with.
"""

import os
from dataclasses import replace

import numpy as np

from benchmarks.common import DATA
from regionmill.proposer import Proposer
from regionmill.settings import Settings
from regionmill.storage.images import load
from regionmill.storage.sources import Origin, Source, open_source
from regionmill.storage.store import writer
from regionmill.storage.store.changes import compare
from regionmill.storage.store.reader import Store
from regionmill.storage.store.records import DATA_ARRAYS, image_checksum
from regionmill.storage.store.rows import Row

SHARD = 128


class Repeated:
    """The proposals of some of data/imagenet, and stores in `folder` that repeat them."""

    def __init__(self, folder, method, photos=100):
        self.folder = folder
        self.proposer = Proposer.load(Settings.of(method=method))
        source = open_source(DATA / "imagenet")[:photos]
        data = [source.read(index) for index in range(len(source))]
        found = [self.proposer(load(one, "stored").pixels) for one in data]
        self.data, self.proposals = ((each * SHARD)[:SHARD] for each in (data, found))
        (folder / "photos").mkdir()
        (folder / "images").mkdir()
        for row, one in enumerate(self.data):
            (folder / f"photos/{row:03}.JPEG").write_bytes(one)

    def store(self, entries):
        """A store of `entries`, rounded up to whole shards."""
        shards, url = -(-entries // SHARD), f"{self.folder}/{entries}.zarr"
        keys = [f"n{shard:08}/{row:03}.JPEG" for shard in range(shards) for row in range(SHARD)]
        source = Source(Origin("folder", f"{self.folder}/images"), keys, np.arange(len(keys)))
        settings = replace(self.proposer.settings, orientation="stored")
        manifest = writer.first_manifest(source, settings, {}, shard_size=SHARD)
        writer.write_first_list(url, manifest, source, writer.WantedIds())
        pairs = zip(self.proposals, self.data, strict=True)
        rows = [Row.of(manifest, found, 1, image_checksum(data)) for found, data in pairs]
        Store(url).shards.write(0, rows)
        for shard in range(shards):
            if not (link := self.folder / f"images/n{shard:08}").exists():
                link.symlink_to(self.folder / "photos")
            for name in (*DATA_ARRAYS, "info") if shard else ():
                array = manifest.arrays[name]
                os.link(f"{url}/{array.file(0)}", f"{url}/{array.file(shard)}")
        comparison = compare(Store(url), source)
        comparison.remember_stats()
        return comparison.store
