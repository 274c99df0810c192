"""The loader's requests and an export worker's busy time, on a local S3 server with latency.

It needs SeaweedFS's `weed` on the PATH.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fsspec.config
import numpy as np

import regionmill
from benchmarks.common import table
from benchmarks.repeated import SHARD, Repeated
from regionmill.storage import files
from regionmill.storage.threads import map_ahead
from tests.servers import S3Server, SlowProxy

# One worker, from and to S3, in a process of its own so that the proxy's work does not count.
EXPORT = """
import json, sys, time, numpy, regionmill
from regionmill.pipeline import export_output as module

def clocks():
    return numpy.array([time.perf_counter(), time.process_time()])

def timed_task(*arguments, task=module.export_shards):
    began = clocks()
    result = task(*arguments)
    in_tasks.append(clocks() - began)
    return result

url, out, options = sys.argv[1:]
store, in_tasks, module.export_shards = regionmill.open(url), [], timed_task
store[0].rles()
began = clocks()
regionmill.export(store, out, **json.loads(options), allow_stale=True, workers=1, progress=False)
print(*sum(in_tasks), *clocks() - began)
"""
EXPORTS = [
    {"format": "coco", "top_k": 100},
    {"format": "sa1b", "top_k": 100},
    {"format": "parquet", "top_k": 100},
]


def upload(folder, url):
    def put(path):
        files.write(f"{url}/{path.relative_to(folder).as_posix()}", path.read_bytes())

    list(map_ahead(put, [path for path in folder.rglob("*") if path.is_file()], 16))


def loader_rows(proxy, samples):
    dataset = regionmill.ProposalDataset(
        "s3://bucket/out.zarr", top_k=16, masks=True, root="s3://bucket/images"
    )
    dataset[0]
    proxy.requests.clear()
    began = time.perf_counter()
    for index in np.random.default_rng(0).permutation(SHARD)[:samples]:
        dataset[index]
    milliseconds = 1000 * (time.perf_counter() - began) / samples
    measured = f"{len(proxy.requests) / samples:.1f}, in {milliseconds:.0f} ms"
    yield "Requests for a `ProposalDataset` sample with masks", measured


def export_row(store, options):
    out = f"s3://bucket/{options['format']}"
    command = [sys.executable, "-c", EXPORT, store.url, out, json.dumps(options)]
    working, working_cpu, whole, whole_cpu = map(float, subprocess.check_output(command).split())
    figure = f"Share of its time that an `export` worker computes: `{options['format']}`, top 100"
    overall = f"{whole_cpu / whole:.0%}, at {len(store) / whole:,.0f} images a second"
    return figure, f"{working_cpu / working:.0%}; with the checks and the last upload {overall}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.03, help="seconds")
    parser.add_argument("--photos", type=int, default=32, help="distinct images")
    parser.add_argument("--images", type=int, default=1024, help="in each export")
    parser.add_argument("--samples", type=int, default=40)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        local = Repeated(folder, "fast", args.photos).store(args.images)
        server = S3Server(folder / "s3")
        try:
            with SlowProxy(server.start().endpoint, args.latency) as proxy:
                through_proxy = dict.fromkeys(
                    ["AWS_ENDPOINT_URL", "FSSPEC_S3_ENDPOINT_URL"], proxy.url
                )
                os.environ.update(server.environment | through_proxy)
                fsspec.config.set_conf_env(fsspec.config.conf)
                upload(Path(local.url), "s3://bucket/out.zarr")
                upload(folder / "photos", f"s3://bucket/images/{local.keys[0].split('/')[0]}")

                store = regionmill.open("s3://bucket/out.zarr")
                rows = [*loader_rows(proxy, args.samples)]
                rows += [export_row(store, options) for options in EXPORTS]
                table((f"With {1000 * args.latency:.0f} ms of latency", "Measured"), rows)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
