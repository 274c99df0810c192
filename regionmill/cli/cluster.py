"""The flags that say where a command's work is done."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypedDict

from regionmill.errors import RegionmillError

if TYPE_CHECKING:
    from distributed import Client

FLAGS = ("workers", "scheduler", "scheduler_file", "tls_ca_file", "tls_cert", "tls_key")


class ClusterKeywords(TypedDict, total=False):
    """What the flags become, for `run`, `export`, `evaluate` and `status`."""

    workers: int | None
    client: "Client"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags, which go by the names in `FLAGS`."""
    group = parser.add_argument_group("where to run")
    add = group.add_mutually_exclusive_group().add_argument
    add("--workers", type=int, metavar="N", help="local processes (default: every usable core)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tls://head:8786")
    add("--scheduler-file", metavar="FILE", help="the file in which a scheduler put its address")
    add = group.add_argument
    add("--tls-ca-file", metavar="FILE", help="the cluster's certificate authority")
    add("--tls-cert", metavar="FILE", help="this client's certificate")
    add("--tls-key", metavar="FILE", help="its private key, unless the certificate holds it")


@contextmanager
def connected(args: argparse.Namespace) -> Iterator[ClusterKeywords]:
    """Give the flags as keywords. A client that they ask for stays open inside the block."""
    tls = args.tls_ca_file, args.tls_cert, args.tls_key
    if not (args.scheduler or args.scheduler_file):
        if any(tls):
            raise RegionmillError("the --tls flags need --scheduler or --scheduler-file")
        yield {"workers": args.workers}
        return
    from regionmill.pipeline.dask_clients import connect

    # What Dask logs here is a lost worker, which we repair, or a fault that we report.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    with connect(args.scheduler, args.scheduler_file, *tls) as client:
        yield {"client": client}
