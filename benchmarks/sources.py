"""Each kind of source, on disk and on S3 with 30 ms of latency: requests, rate and memory."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from benchmarks.common import DATA, table
from tests.servers import S3Server, SlowProxy

SOURCES = {"Folder": "folder", "Tar": "a.tar", "Zip": "a.zip", "Parquet": "a.parquet"}
READ_LAST_SHARD = """
import sys
from regionmill.storage.sources import open_source
source = open_source(sys.argv[1])
assert all(isinstance(data, bytes) for data in source[-256:].read_many())
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)
"""


def distinct(photos, count):
    """Named copies of the photos, each with its own ending, so that Parquet cannot share them."""
    for index in range(count):
        yield f"{index:06}.jpg", photos[index % len(photos)] + b"%d" % index


def write_parquet(path, named, **options):
    rows = [{"image": {"bytes": data, "path": name}, "label": 0} for name, data in named]
    parquet.write_table(pa.Table.from_pylist(rows), path, **options)


def write_sources(folder, photos, count):
    (folder / "folder").mkdir(parents=True)
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in distinct(photos, count):
            (folder / "folder" / name).write_bytes(data)
            archive.writestr(name, data)
    with tarfile.open(folder / "a.tar", "w") as archive:
        archive.add(folder / "folder", ".")
    write_parquet(folder / "a.parquet", distinct(photos, count), row_group_size=100)


def run_seconds(source, environment=None):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "regionmill", "run", source, f"{scratch}/out.zarr"]
        began = time.perf_counter()
        subprocess.run(
            [*command, "--workers=1", "--quiet"],
            env=environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - began


def rates(folder, count, server, proxy):
    endpoints = dict.fromkeys(("AWS_ENDPOINT_URL", "FSSPEC_S3_ENDPOINT_URL"), proxy.url)
    environment = os.environ | server.environment | endpoints
    run_seconds(folder / "folder/000000.jpg")  # fills the caches
    on_folder = None
    for name, path in SOURCES.items():
        proxy.requests.clear()
        local = run_seconds(folder / path)
        remote = run_seconds(f"s3://bucket/in/{path}", environment)
        on_folder = on_folder or local
        shares = (f"{count / s:.1f} ({on_folder / s:.0%})" for s in (local, remote))
        yield name, *shares, f"{len(proxy.requests) / count:.2f}"


def memory(folder, photos, count):
    for name, rows in (("100 rows, as Hugging Face writes", 100), ("the whole file", count)):
        path = folder / "large.parquet"
        write_parquet(path, distinct(photos, count), row_group_size=rows)
        peak = subprocess.check_output([sys.executable, "-c", READ_LAST_SHARD, path])
        yield name, f"{path.stat().st_size / 1e6:,.0f} MB", f"{int(peak)} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=400, help="data/imagenet, repeated")
    parser.add_argument("--rows", type=int, default=3000, help="of the large Parquet file")
    args = parser.parse_args()
    photos = [path.read_bytes() for path in sorted((DATA / "imagenet").rglob("*.JPEG"))]
    with tempfile.TemporaryDirectory() as scratch:
        folder, server = Path(scratch, "in"), S3Server(Path(scratch, "s3"))
        write_sources(folder, photos, args.images)
        try:
            server.start().python(f"fs.put({f'{folder}/'!r}, 'bucket/in', recursive=True)")
            with SlowProxy(server.endpoint, latency=0.03) as proxy:
                header = ["`run`, one worker", "Images/s (of a local folder's)", "From S3"]
                rows = rates(folder, args.images, server, proxy)
                table([*header, "Requests an image, listing included"], rows)
        finally:
            server.kill()
        header = ["Parquet in row groups of", "File", "Peak memory of listing and reading a shard"]
        table(header, memory(folder, photos, args.rows))


if __name__ == "__main__":
    main()
