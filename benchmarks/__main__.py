"""Run the benchmarks on a quiet machine, and paste their tables over those of the manual.

A printed table replaces the table with the same header row in its benchmark's page.
"""

import argparse
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)
PAGES = threading.Lock()

# These take the machine in turns, and fill docs/benchmarks.md.
TIMED = (
    "methods",
    "pipeline",
    "scale",
    "updates",
    "decoding",
    "sources",
    "loader",
    "latency",
    "evaluate",
    "exports",
    "inputs",
    "everywhere",
)
# These measure only recall, so they run side by side. Each fills its own page.
UNTIMED = {
    "fine_tuning": "models",
    "quality": "models",
    "multicue_experiments": "multicue",
    "gls_experiments": "gls",
}
AGAINST_RELEASE = ("methods", "decoding", "evaluate")


def header(table):
    return table.partition("\n")[0]


def paste(printed, page):
    """Put the printed tables into a page. Tables with the same header are taken in order."""
    tables = TABLE.findall(printed)

    def replacement(old):
        for new in tables:
            if header(new) == header(old[0]):
                tables.remove(new)
                return new
        return old[0]

    page.write_text(TABLE.sub(replacement, page.read_text()))
    for table in tables:
        print(f"{page.name} has no table that begins {header(table)}", file=sys.stderr)


def run(name, args):
    """Run one benchmark and paste its tables. Returns whether it succeeded."""
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    if name in AGAINST_RELEASE:
        command += ["--release", args.release]
    if name == "methods":
        command += ["--plot", "docs/img/methods.png"]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    print(f"# {name}\n\n{done.stdout}", flush=True)
    if done.returncode == 0:
        with PAGES:
            paste(done.stdout, ROOT / f"docs/{UNTIMED.get(name, 'benchmarks')}.md")
    return done.returncode == 0


def main():
    names = [*TIMED, *UNTIMED]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--release", required=True, type=os.path.abspath, help="a checkout of 0.1")
    args = parser.parse_args()
    succeeded = {name: run(name, args) for name in TIMED if name in args.only}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        futures = {name: pool.submit(run, name, args) for name in UNTIMED if name in args.only}
    succeeded |= {name: future.result() for name, future in futures.items()}
    failed = [name for name in succeeded if not succeeded[name]]
    if failed:
        sys.exit(f"These failed, and their tables are as they were: {', '.join(failed)}")


if __name__ == "__main__":
    main()
