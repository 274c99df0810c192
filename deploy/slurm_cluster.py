"""Run regionmill on Dask workers that dask-jobqueue submits to SLURM.

  python deploy/slurm_cluster.py SOURCE STORE --jobs 100 --cores 8 --queue cpu

Start it in a folder that the nodes share: the workers' temporary key and their logs go there.
Repeat the command to resume.
"""

import argparse
import signal
import socket
import sys

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import regionmill
from regionmill.cli import options
from regionmill.errors import RegionmillError

# Dask's HTTP servers have no authentication, so they stay on loopback and serve nothing.
HTTP_ADDRESS = "127.0.0.1:0"


def slurm_cluster(args):
    return SLURMCluster(
        job_name="regionmill",
        queue=args.queue,
        account=args.account,
        walltime=args.time,
        cores=args.cores,
        processes=1,  # each thread drives a process of its own
        memory=f"{1500 * args.cores}MiB",
        interface=args.interface,
        security=True,  # mutual TLS, with a key made for this cluster alone
        shared_temp_directory=".",
        log_directory="regionmill-logs",
        scheduler_options={"dashboard": False, "dashboard_address": HTTP_ADDRESS}
        | ({"interface": args.interface} if args.interface else {"host": socket.gethostname()}),
        worker_extra_args=["--no-dashboard", "--dashboard-address", HTTP_ADDRESS],
        job_script_prologue=["export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"],
    )


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("source", metavar="SOURCE")
    add("store", metavar="STORE")
    add("--split", metavar="S", help="of a VOC root or of Parquet files")
    add("--jobs", type=int, default=10, metavar="N", help="SLURM jobs at a time (default: 10)")
    add("--cores", type=int, default=8, metavar="N", help="for each job (default: 8)")
    add("--time", default="04:00:00", help="for each job (default: 04:00:00)")
    add("--queue", help="the SLURM partition")
    add("--account", help="the SLURM account")
    add("--interface", help="the network to use, such as ib0 (default: that of this host's name)")
    options.add_method(parser)
    options.add_filters(parser, top_k="1000")
    return parser.parse_args()


def main():
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs are cancelled
    dask.config.set({"distributed.scheduler.http.routes": []})
    with slurm_cluster(args) as cluster, Client(cluster) as client:
        # Unlike `scale`, this replaces jobs that are pre-empted or run out of time.
        cluster.adapt(minimum_jobs=args.jobs, maximum_jobs=args.jobs)
        settings = options.given(args)
        print(regionmill.run(args.source, args.store, split=args.split, client=client, **settings))


if __name__ == "__main__":
    try:
        main()
    except RegionmillError as error:
        sys.exit(f"regionmill: {error}")
    except KeyboardInterrupt:
        sys.exit("regionmill: interrupted")
