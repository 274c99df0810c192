import pytest

from tests.servers import S3Server
from tests.stores import write_images

PROGRAM = """
import json, pathlib, tarfile
import numpy as np, regionmill
from torch.utils.data import DataLoader
from regionmill.storage.sources import open_source
from tests.stores import store_from

folder = pathlib.Path({folder!r})
with tarfile.open(folder / "photos.tar", "w") as tar:
    tar.add(folder / "photos", "photos")
fs.put_file(folder / "photos.tar", "bucket/photos.tar")
store = store_from("s3://bucket/out.zarr", open_source("s3://bucket/photos.tar"))
local = store_from(folder / "out.zarr", open_source(folder / "photos"))
expected = regionmill.collate(list(regionmill.ProposalDataset(local, masks=True)))

for kind in (regionmill.ProposalDataset, regionmill.ProposalStream):
    samples = kind(store, masks=True)
    next(iter(samples))  # the parent has a connection when it forks
    options = dict(num_workers=2, multiprocessing_context="fork", timeout=120)
    seen = []
    for batch in DataLoader(samples, 3, collate_fn=regionmill.collate, **options):
        seen += batch["position"].tolist()
        for name in ("image", "masks"):
            assert np.array_equal(batch[name], expected[name][batch["position"]])
    assert sorted(seen) == list(range(10))

for again in range(2):
    regionmill.export(store, "s3://bucket/results.json")
    regionmill.export(store, "s3://bucket/maps", "labelmap")
regionmill.export(local, folder / "results.json")
fs.invalidate_cache()
assert fs.cat_file("bucket/results.json") == (folder / "results.json").read_bytes()
assert len(fs.find("bucket/maps")) == 10 + 1
"""


def test_forked_loaders_and_exports_on_s3(tmp_path, monkeypatch, request, capfd):
    pytest.importorskip("torch")
    monkeypatch.chdir(request.config.rootpath)
    server = S3Server(tmp_path / "s3")
    write_images(tmp_path / "photos", 10)
    try:
        server.start().python(PROGRAM.format(folder=str(tmp_path)))
    finally:
        server.kill()
    # A worker that closed its parent's connections would say so, and stall the parent.
    assert "attached to a different loop" not in capfd.readouterr().err
